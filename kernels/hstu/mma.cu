// HSTU attention on mma.sync or MFMA. passes.cuh has the algorithm.
//
// The rows of all of a job's heads stay in shared memory, and each wave has a slab of them. A step is a tile
// of columns for one head, and a pipeline keeps the next steps on their way.
#include "kiln/tile/loader.cuh"
#include "visibility.cuh"
#include "workspace.cuh"

using Mma = kiln::Mma<T, Unit>;

template <class Tile>
using Loader = kiln::Loader<T, Tile, THREADS, kiln::kBlockCopy, /*WHOLE_PIECES=*/true>;

template <class Pass>
class Products {
 public:
  static constexpr int kRowsInStep = Mma::Layout::kRows;

  static KILN_DEVICE constexpr int width_for(int size) { return kiln::cdiv(size, 16) * 16; }

  struct Memory {
    ColumnQk column_qk[RING];
    ColumnV column_v[RING];
    RowQk row_qk[HEADS];
    OnlyIf<Pass::kSumsGradients, RowV[HEADS]> row_v;
  };

  KILN_DEVICE Products(const Call& call, const Job& job, const Sweep& sweep, Memory& memory)
      : call_(call), job_(job), sweep_(sweep), memory_(memory), next_column_(sweep.begin) {
#pragma unroll 1
    for (int head = 0; head < HEADS; ++head) {
      load_rows(Rows::qk(call), qk_size(call), head, memory.row_qk[head]);
      if constexpr (Pass::kSumsGradients)
        load_rows(Rows::v(call), v_size(call), head, memory.row_v.only[head]);
    }
#pragma unroll 1
    for (int step = 0; step < pipeline_.kAhead; ++step) start_next_step(), finish_next_step();
  }

  KILN_DEVICE void enter(int, int head) {
    pipeline_.wait();
    start_next_step();
    head_ = head;
  }

  KILN_DEVICE void leave() { pipeline_.release(), finish_next_step(); }

  KILN_DEVICE void multiply_qk(PairValues& products) const {
    Mma::multiply(products, own_rows(memory_.row_qk[head_]),
                  kiln::rows_of(memory_.column_qk[pipeline_.front()]));
  }

  KILN_DEVICE void multiply_v(PairValues& products) const {
    Mma::multiply(products, own_rows(memory_.row_v.only[head_]),
                  kiln::rows_of(memory_.column_v[pipeline_.front()]));
  }

  KILN_DEVICE void add_qk(const PairValues& weights, UnitTile<width_for(QK_WIDTH)>& sums) const {
    Mma::multiply_add(sums, kiln::as_operand<T>(weights),
                      kiln::columns_of(memory_.column_qk[pipeline_.front()]));
  }

  KILN_DEVICE void add_v(const PairValues& weights, UnitTile<width_for(V_WIDTH)>& sums) const {
    Mma::multiply_add(sums, kiln::as_operand<T>(weights),
                      kiln::columns_of(memory_.column_v[pipeline_.front()]));
  }

 private:
  using Rows = typename Pass::Rows;
  using Columns = typename Pass::Columns;

  template <class Tile>
  static KILN_DEVICE auto own_rows(const Tile& tile) {
    return kiln::rows_of(tile, Fragment::first_row_of_unit());
  }

  template <class Tile>
  KILN_DEVICE void load_rows(Jagged<const T> from, int width, int head, Tile& to) const {
    Loader<Tile> loader;
    loader.start(
        from.tile(Rows::start(job_.sequence), job_.sequence, job_.first_row, job_.head + head, width), to);
    loader.finish(to);
  }

  KILN_DEVICE void start_next_step() {
    filling_ = pipeline_.acquire();
    if (next_column_ < sweep_.end) {
      const auto columns = [&](Jagged<const T> from, int width) {
        return from.tile(Columns::start(job_.sequence), job_.sequence, next_column_, job_.head + next_head_,
                         width);
      };
      qk_loader_.start(columns(Columns::qk(call_), qk_size(call_)), memory_.column_qk[filling_]);
      v_loader_.start(columns(Columns::v(call_), v_size(call_)), memory_.column_v[filling_]);
      if (++next_head_ == HEADS) next_head_ = 0, next_column_ = sweep_.after(next_column_);
    }
    pipeline_.commit();
  }

  KILN_DEVICE void finish_next_step() {
    qk_loader_.finish(memory_.column_qk[filling_]), v_loader_.finish(memory_.column_v[filling_]);
  }

  const Call& call_;
  const Job& job_;
  const Sweep& sweep_;
  Memory& memory_;
  kiln::Pipeline<RING> pipeline_;
  Loader<ColumnQk> qk_loader_;
  Loader<ColumnV> v_loader_;
  int filling_ = 0;
  int head_ = 0;
  int next_column_;
  int next_head_ = 0;
};

#include "lockstep.cuh"
