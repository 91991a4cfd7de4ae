// HSTU attention with mma.sync, for sm_80 and later. passes.cuh has the algorithm.
//
// The rows of all of a job's heads stay in swizzled shared memory. Asynchronous copies keep RING - 1 steps,
// each a tile of columns for one head, on their way there. A warp has 16 rows.
#include "kiln/nvidia/mma.cuh"
#include "operands.cuh"
#include "visibility.cuh"
#include "workspace.cuh"

template <class Pass>
class Products {
 public:
  static constexpr int kRowsInStep = 16;

  static KILN_DEVICE constexpr int width_for(int size) { return kiln::cdiv(size, 16) * 16; }

  struct Memory {
    ColumnFeatures column_features[RING];
    ColumnPayloads column_payloads[RING];
    RowFeatures row_features[HEADS];
    OnlyIf<Pass::kSumsGradients, RowPayloads[HEADS]> row_payloads;
  };

  KILN_DEVICE Products(const Call& call, const Job& job, const Sweep& sweep, Memory& memory)
      : call_(call), job_(job), sweep_(sweep), memory_(memory), next_column_(sweep.begin) {
#pragma unroll 1
    for (int head = 0; head < HEADS; ++head) {
      copy<Rows>(Rows::features(call), job.first_row, head, memory.row_features[head]);
      if constexpr (Pass::kSumsGradients)
        copy<Rows>(Rows::payloads(call), job.first_row, head, memory.row_payloads.only[head]);
    }
#pragma unroll 1
    for (int stage = 0; stage < RING - 1; ++stage) start_next_step(stage);
  }

  // The stage of the step before is free once everyone is here.
  KILN_DEVICE void enter(int, int head) {
    kiln::await_copies<RING - 2>();
    __syncthreads();
    start_next_step(stage_);
    stage_ = stage_ + 1 == RING ? 0 : stage_ + 1;
    head_ = head;
  }

  KILN_DEVICE void of_features(PairValues& products) const {
    multiply(memory_.row_features[head_], memory_.column_features[stage_], products);
  }

  KILN_DEVICE void of_payloads(PairValues& products) const {
    multiply(memory_.row_payloads.only[head_], memory_.column_payloads[stage_], products);
  }

  KILN_DEVICE void add_features(const PairValues& weights, float* sums) const {
    add(Weights(weights), memory_.column_features[stage_], sums);
  }

  KILN_DEVICE void add_payloads(const PairValues& weights, float* sums) const {
    add(Weights(weights), memory_.column_payloads[stage_], sums);
  }

 private:
  using Rows = typename Pass::Rows;
  using Columns = typename Pass::Columns;

  // With zeros past the head's size and past the sequence.
  template <class Of, class Tile>
  KILN_DEVICE void copy(Jagged<const T> from, int first_token, int head, Tile& to) const {
    constexpr u32 kPieces = width_for(Tile::kColumns) / 8;
    const T* corner = from.at(Of::start(job_.sequence) + first_token, job_.head + head);
    const int tokens = job_.sequence.length - first_token;
#pragma unroll 2
    for (u32 i = threadIdx.x; i < Tile::kRows * kPieces; i += THREADS) {
      const int row = i / kPieces, column = i % kPieces * 8;
      const bool exists = row < tokens && column < Tile::kColumns;
      kiln::copy_async<16>(kiln::shared_address(&to) + Tile::offset_of(row, column),
                           exists ? corner + row * from.token_stride + column : corner, exists ? 16 : 0);
    }
  }

  KILN_DEVICE void start_next_step(int stage) {
    if (next_column_ < sweep_.end) {
      copy<Columns>(Columns::features(call_), next_column_, next_head_, memory_.column_features[stage]);
      copy<Columns>(Columns::payloads(call_), next_column_, next_head_, memory_.column_payloads[stage]);
      if (++next_head_ == HEADS) next_head_ = 0, next_column_ = sweep_.after(next_column_);
    }
    kiln::commit_copies();
  }

  template <class Tile>
  static KILN_DEVICE kiln::Matrices load(const Tile& tile, int row, int column) {
    return kiln::Matrices::load(kiln::shared_address(&tile) + Tile::panel_of(column) +
                                kiln::mma::lane_offset<Tile::kRowBytes>(row, Tile::byte_of(column)));
  }

  template <class Tile>
  static KILN_DEVICE kiln::Matrices load_transposed(const Tile& tile, int row, int column) {
    return kiln::Matrices::load_transposed(
        kiln::shared_address(&tile) + Tile::panel_of(column) +
        kiln::mma::transposed_lane_offset<Tile::kRowBytes>(row, Tile::byte_of(column)));
  }

  // To this warp's 16 x 16 sums.
  static KILN_DEVICE void multiply_add(const kiln::Matrices& a, const kiln::Matrices& b, float* sums) {
    kiln::mma::multiply_add<T>(a, b, 0, sums);
    kiln::mma::multiply_add<T>(a, b, 1, sums + 4);
  }

  template <class RowTile, class ColumnTile>
  static KILN_DEVICE void multiply(const RowTile& rows, const ColumnTile& columns, PairValues& products) {
#pragma unroll
    for (int k = 0; k < RowTile::kColumns; k += 16) {
      const kiln::Matrices a = load(rows, threadIdx.x / 32 * 16, k);
#pragma unroll
      for (int column = 0; column < TILE_N; column += 16)
        multiply_add(a, load(columns, column, k), products + column / 2);
    }
  }

  template <class Tile>
  static KILN_DEVICE void add(const Weights& weights, const Tile& columns, float* sums) {
#pragma unroll
    for (int step = 0; step < Weights::kSteps; ++step) {
#pragma unroll
      for (int first = 0; first < Tile::kColumns; first += 16)
        multiply_add(weights.steps[step], load_transposed(columns, 16 * step, first), sums + first / 2);
    }
  }

  const Call& call_;
  const Job& job_;
  const Sweep& sweep_;
  Memory& memory_;
  int stage_ = RING - 1;
  int head_ = 0;
  int next_column_;
  int next_head_ = 0;
};

#include "lockstep.cuh"
