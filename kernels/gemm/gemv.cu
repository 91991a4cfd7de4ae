// y = a w^T on Hopper, for the few rows of a decode step, where memory and the gaps between kernels set the
// time.
//
// A block has TILE_N rows of w, and its WAVES take turns at the steps along K. A wave copies its own weights
// to shared memory, takes the terms of a straight from global memory, and waits for no other until the sums
// are added up. Blocks are small and let the next kernel start at once. So as they end, that kernel's blocks
// take their places and load their weights, and memory stays busy across the gap.
#include "kiln/nvidia/mma.cuh"
#include "kiln/nvidia/tma.cuh"
#include "kiln/overlap.cuh"
#include "kiln/tile/register.cuh"
#include "norm.cuh"
#include "run_holder.cuh"

using Stage = kiln::SharedTile<W, TILE_N, DEPTH>;
using Sums = kiln::RegTile<float, TILE_N, TILE_M, kiln::QuadLayout<32>>;

constexpr int kEights = TILE_M / 8;
constexpr int kStride = WAVES * DEPTH;  // from one of a wave's steps to its next

// The order of a sum's terms is free. So a lane has a run of neighbouring terms in each panel, of the rows
// that mma.sync gives it.
constexpr int kRun = Stage::kPanelWidth / 4;
using Run = kiln::Vector<T, kRun>;

union OfAWave {
  Stage stages[STAGES];
  struct {
    float sums[TILE_M][TILE_N + 4];
    float squares[TILE_M];
  } results;
};
static_assert(WAVES * sizeof(OfAWave) <= SHARED_BYTES);

KILN_DEVICE int column_of_run(int panel) {
  return panel * Stage::kPanelWidth + kiln::lane_index() % 4 * kRun;
}

// Whether a step from term k has that column. Only K's last step can lack one.
KILN_DEVICE bool step_has(int k, int column) { return K % DEPTH == 0 || k + column < K; }

// A lane's share of one step of a. Rows past the end of a repeat its last.
struct Terms {
  KILN_DEVICE void load(const Call& call, Position origin, int k) {
#pragma unroll
    for (int panel = 0; panel < Stage::kPanels; ++panel) {
      const int column = column_of_run(panel);
      const auto run_of = [&](const T* row) {
        return step_has(k, column) ? Run::load(row + column + k) : Run{};
      };
#pragma unroll
      for (int eight = 0; eight < kEights; ++eight)
        runs[panel][eight] = run_of(a_row(call, origin.moved_within(call, 8 * eight + kiln::mma::row(0), 0)));
      if constexpr (NORMED) norm_weights[panel] = run_of(call.norm_weight);
    }
  }

  Run runs[Stage::kPanels][kEights];
  Run norm_weights[NORMED ? Stage::kPanels : 1];
};

// A lane's run of one row of a stage, as pairs of T.
class RunOfW {
 public:
  KILN_DEVICE RunOfW(const Stage& stage, int row, int column)
      : halves_{stage.as<Half>(row, column), stage.as<Half>(row, column + Half::kSize)} {}

  template <class Weight = W>
  KILN_DEVICE u32 operator[](int pair) const {
    if constexpr (sizeof(Weight) == 1)
      return Weight::template widen_pair<T>(halves_[pair / 8].words[pair / 2 % 4] >> pair % 2 * 16);
    else
      return halves_[pair / 4].words[pair % 4];
  }

 private:
  using Half = kiln::Vector<W>;

  Half halves_[2];
};

class WaveSums {
 public:
  KILN_DEVICE void add(const Stage& stage, Terms terms) {
    if constexpr (NORMED) weigh(terms);
#pragma unroll
    for (int i = 0; i < Stage::kPanels * Sums::kSlabs; ++i) {
      const int panel = i / Sums::kSlabs, slab = i % Sums::kSlabs, row = 16 * slab + kiln::mma::row(0);
      const RunOfW upper(stage, row, column_of_run(panel)), lower(stage, row + 8, column_of_run(panel));
#pragma unroll
      for (int j = 0; j < Run::kWords / 2 * kEights; ++j) {
        const int pair = j / kEights * 2, eight = j % kEights;
        const u32* of_a = terms.runs[panel][eight].words + pair;
        kiln::mma::multiply_add<T>({{upper[pair], lower[pair], upper[pair + 1], lower[pair + 1]}},
                                   {{of_a[0], 0, of_a[1], 0}}, 0,
                                   sums_.values + slab * Sums::kInASlab + 4 * eight);
      }
    }
  }

  KILN_DEVICE void put_down(OfAWave& own) const {
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) own.results.sums[Sums::column(i)][Sums::row(i)] = sums_[i];
#pragma unroll
    for (int i = 0; NORMED && i < 2 * kEights; ++i) {
      if (kiln::mma::column(i % 2) == kiln::mma::row(0))
        own.results.squares[i / 2 * 8 + kiln::mma::row(0)] = products_of_a_[i / 2][i % 2];
    }
  }

 private:
  // A row's factor is known only after its last term, so it scales the finished sums.
  KILN_DEVICE void weigh(Terms& terms) {
#pragma unroll
    for (int i = 0; i < Stage::kPanels * kEights; ++i) {
      u32* words = terms.runs[i / kEights][i % kEights].words;
#pragma unroll
      for (int pair = 0; pair < Run::kWords; pair += 2) {
        const kiln::Matrices rows{{words[pair], 0, words[pair + 1], 0}};
        kiln::mma::multiply_add<T>(rows, rows, 0, products_of_a_[i % kEights]);
      }
#pragma unroll
      for (int pair = 0; pair < Run::kWords; ++pair)
        words[pair] = kiln::multiply_pairs<T>(words[pair], terms.norm_weights[i / kEights].words[pair]);
    }
  }

  Sums sums_ = {};
  float products_of_a_[kEights][4] = {};  // with its own rows, whose diagonal has the sums of squares
};

// The start of a row of the tile. Rows past the end of w repeat its last.
KILN_DEVICE const W* w_row(const Call& call, Position origin, int row) {
  const u32 column = origin.moved_within(call, 0, column_of(row)).n;
  return call.w + origin.batch * call.w_batch + row_of_w(call, part_of(row), column) * call.w_row;
}

// A wave's copies. Eight lanes have a row of a panel.
class StepLoader {
 public:
  KILN_DEVICE StepLoader(const Call& call, Position origin) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) rows_[i] = kiln::opaque(w_row(call, origin, row(i)) + column(0));
  }

  // Past the end of K it copies nothing, but still counts as a step.
  KILN_DEVICE void load(int k, Stage& stage) const {
    if (k < K) {
      // A stage is aligned, so this adds, but is no sum that copy_async would trip on.
      const auto place = [&](int i) {
        return kiln::shared_address(&stage) ^ Stage::offset_of(row(i), column(0));
      };
#pragma unroll
      for (int i = 0; i < kRows * Stage::kPanels; ++i) {
        const int own = i / Stage::kPanels, panel = i % Stage::kPanels;
        kiln::copy_async<16, kiln::Reuse::kNone>(
            place(own % 2) + own / 2 * 8 * Stage::kRowBytes + panel * Stage::kPanelBytes,
            rows_[own] + k + panel * Stage::kPanelWidth, step_has(k, column(panel)) ? 16 : 0);
      }
    }
    kiln::commit_copies();
  }

 private:
  static constexpr int kRows = TILE_N / 4;

  static KILN_DEVICE int row(int i) { return 4 * i + kiln::lane_index() / 8; }
  static KILN_DEVICE int column(int panel) { return (8 * panel + kiln::lane_index() % 8) * (16 / sizeof(W)); }

  const W* rows_[kRows];
};

// By the block. L2 fetches the first steps' weights, whatever an earlier kernel is writing.
KILN_DEVICE void prefetch_weights(const Call& call, Position origin) {
  if (threadIdx.x < TILE_N)
    kiln::prefetch_bytes(w_row(call, origin, threadIdx.x), min(int{K}, STAGES * kStride) * sizeof(W));
}

// By the block, in the order of the waves.
KILN_DEVICE void add_up(const Call& call, Position origin, const OfAWave* waves) {
  constexpr int kPairsARow = kTileColumns / 2;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < min(origin.end - origin.m, u32{TILE_M}) * kPairsARow; i += THREADS) {
    const u32 row = i / kPairsARow, column = i % kPairsARow * 2;
    float totals[PARTS][2] = {}, squares = 0.0f;
#pragma unroll
    for (int wave = 0; wave < WAVES; ++wave) {
      if constexpr (NORMED) squares += waves[wave].results.squares[row];
#pragma unroll
      for (int j = 0; j < 2 * PARTS; ++j)
        totals[j / 2][j % 2] += waves[wave].results.sums[row][tile_row_of(j / 2, column) + j % 2];
    }
    const float factor = NORMED ? inverse_rms(call, squares) : 1.0f;
    store_run<2>(call, origin.moved(row, column), [&](int part, int j) { return totals[part][j] * factor; });
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
    gemm_gemv(const __grid_constant__ Call call) {
  extern __shared__ OfAWave dynamic_shared[];
  kiln::let_next_kernel_start();
  const u32 wave = kiln::uniform(kiln::wave_index()) % WAVES, first = wave * DEPTH;
  OfAWave& own = dynamic_shared[wave];
  const Position origin = position_of(call, {blockIdx.z, blockIdx.y, blockIdx.x});
  const StepLoader loader(call, origin);

  if (!call.constant_w) prefetch_weights(call, origin), kiln::await_previous_kernel();
#pragma unroll
  for (int step = 0; step < STAGES; ++step) loader.load(first + step * kStride, own.stages[step]);
  kiln::await_previous_kernel(call);

  WaveSums sums;
  Terms next;
  if (first < K) next.load(call, origin, first);
  constexpr int kUnrolled = sizeof(Terms) >= 96 && TILE_M > 8 ? 1 : 2;  // Larger ones would spill.
#pragma unroll kUnrolled
  for (int step = 0; step < kiln::cdiv<i64>(K, kStride); ++step) {
    const int k = first + step * kStride;
    if (k >= K) break;
    const Terms terms = next;
    if (k + kStride < K) next.load(call, origin, k + kStride);
    kiln::await_copies<STAGES - 1>(), __syncwarp();
    sums.add(own.stages[step % STAGES], terms);
    __syncwarp();
    loader.load(k + STAGES * kStride, own.stages[step % STAGES]);
  }
  sums.put_down(own);
  __syncthreads();
  add_up(call, origin, dynamic_shared);
}
