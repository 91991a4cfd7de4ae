// HSTU attention with plain multiply-adds in f32, for any type, head size, stride and alignment. passes.cuh
// has the algorithm.
//
// Each product first copies its operands to shared memory, as floats: either 32 terms of both sides at a
// time, or the weights and the whole of the columns.
#include "kiln/tile/loader.cuh"
#include "visibility.cuh"
#include "workspace.cuh"

template <class Pass>
class Products {
 public:
  static constexpr int kRowsInStep = TILE_M;
  static constexpr int kSlice = TILE_N;  // so that the weights can take the place of a slice

  static KILN_DEVICE constexpr int width_for(int size) { return kiln::cdiv(size, 8) * 8; }

  struct Memory {
    kiln::PaddedTile<float, TILE_M, kSlice> rows;
    union {
      kiln::PaddedTile<float, TILE_N, kSlice> slice;
      kiln::PaddedTile<float, TILE_N, width_for(QK_WIDTH)> qk;
      kiln::PaddedTile<float, TILE_N, width_for(V_WIDTH)> v;
    };
  };

  KILN_DEVICE Products(const Call& call, const Job& job, const Sweep&, Memory& memory)
      : call_(call), job_(job), memory_(memory) {}

  KILN_DEVICE void enter(int first_column, int head) {
    first_column_ = first_column, head_ = job_.head + head;
  }
  KILN_DEVICE void leave() const {}

  KILN_DEVICE void multiply_qk(PairValues& products) const {
    multiply<QK_WIDTH>(qk_size(call_), Rows::qk(call_), Columns::qk(call_), products);
  }
  KILN_DEVICE void multiply_v(PairValues& products) const {
    multiply<V_WIDTH>(v_size(call_), Rows::v(call_), Columns::v(call_), products);
  }

  KILN_DEVICE void add_qk(const PairValues& weights, UnitTile<width_for(QK_WIDTH)>& sums) const {
    add(weights, columns(Columns::qk(call_), qk_size(call_)), memory_.qk, sums);
  }

  KILN_DEVICE void add_v(const PairValues& weights, UnitTile<width_for(V_WIDTH)>& sums) const {
    add(weights, columns(Columns::v(call_), v_size(call_)), memory_.v, sums);
  }

 private:
  using Rows = typename Pass::Rows;
  using Columns = typename Pass::Columns;

  KILN_DEVICE kiln::GlobalTile<const T> columns(Jagged<const T> from, int width) const {
    return from.tile(Columns::start(job_.sequence), job_.sequence, first_column_, head_, width);
  }

  template <int WIDTH>
  KILN_DEVICE void multiply(int size, Jagged<const T> of_rows, Jagged<const T> of_columns,
                            PairValues& products) const {
    using Mma = kiln::Mma<float, kiln::Scalars<Unit::Layout, 4>>;  // four terms make loads of 16 bytes
    constexpr int kDepth = WIDTH < kSlice ? width_for(WIDTH) : kSlice;
    const auto rows = of_rows.tile(Rows::start(job_.sequence), job_.sequence, job_.first_row, head_, size);
    products = {};
#pragma unroll 1
    for (int first = 0; first < size; first += kSlice) {
      kiln::Loader<T, decltype(Memory::rows), THREADS, kiln::Copy::kPlain> row_loader;
      kiln::Loader<T, decltype(Memory::slice), THREADS, kiln::Copy::kPlain> column_loader;
      row_loader.start(rows.moved(0, first), memory_.rows);
      column_loader.start(columns(of_columns, size).moved(0, first), memory_.slice);
      row_loader.finish(memory_.rows), column_loader.finish(memory_.slice);
      __syncthreads();
      Mma::multiply_add(products, kiln::rows_of<kDepth>(memory_.rows, Fragment::first_row_of_unit()),
                        kiln::rows_of<kDepth>(memory_.slice));
      __syncthreads();
    }
  }

  template <class Tile, class Sums>
  KILN_DEVICE void add(const PairValues& weights, kiln::GlobalTile<const T> from, Tile& tile,
                       Sums& sums) const {
    kiln::copy_tile<THREADS>(from, tile);
#pragma unroll
    for (int i = 0; i < kPairs; ++i)
      memory_.rows.set(Fragment::row(Fragment::slot(i)), Fragment::column(i), weights[i]);
    __syncthreads();
    kiln::Mma<float, Unit>::multiply_add(sums, kiln::rows_of(memory_.rows, Fragment::first_row_of_unit()),
                                         kiln::columns_of(tile));
    __syncthreads();
  }

  const Call& call_;
  const Job& job_;
  Memory& memory_;
  int first_column_ = 0;
  int head_ = 0;
};

#include "lockstep.cuh"
