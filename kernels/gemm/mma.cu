// y = a w^T on mma.sync, on MFMA, or with plain multiply-adds.
//
// A block takes tile after tile. For each it walks along K, while the next steps of both operands are on
// their way into shared memory. Each wave multiplies a WARP_M x WARP_N part of the tile; with scalars the
// block is one unit. The sums leave through shared memory, so that the epilogue is one short loop over runs
// of a row.
//
// An operand that is normalised, widened or decoded passes through registers, and is changed there.
#include "kiln/tile/loader.cuh"
#include "kiln/tile/mma.cuh"
#include "norm.cuh"
#include "run_holder.cuh"

// A short step of a small tile has so few products that the loop itself would show.
using Scalars = kiln::Scalars<kiln::GridLayout<SIDE, SIDE>, (TILE_M == 64 && TERMS == 16 ? 4 : 2)>;
using Mma = kiln::Mma<T, kiln::Conditional<MATRIX_CORES, kiln::Wave, Scalars>>;
using Accumulator = Mma::Accumulator<WARP_M, WARP_N>;

constexpr kiln::Copy kCopy =
    MATRIX_CORES && !NORMED && sizeof(W) == sizeof(T) ? kiln::kBlockCopy : kiln::Copy::kPlain;
constexpr bool kWholePieces = kCopy == kiln::Copy::kAsync && kiln::kIsMultiple<FIXED_K, 16 / sizeof(T)>;
// NVIDIA's tensor cores keep too few bits of a sum of 8-bit floats, so there too each step's is added in f32.
constexpr bool kAddsEachStep = BLOCK_SCALED || (PROMOTED && kCopy == kiln::Copy::kAsync);

struct Stage {
  Mma::Tile<TILE_M, TERMS> a;
  Mma::Tile<TILE_N, TERMS> w;
};

constexpr int kRun = 4;

// As many of the tile's rows as fit in the stages' place.
constexpr int staged_rows(int rows = TILE_M) {
  return sizeof(float) * rows * (TILE_N + kRun) <= SHARED_BYTES ? rows : staged_rows(rows / 2);
}

union Shared {
  Stage stages[STAGES];
  kiln::PaddedTile<float, staged_rows(), TILE_N> sums;
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

KILN_DEVICE int top() { return Mma::index() / (TILE_N / WARP_N) * WARP_M; }
KILN_DEVICE int left() { return Mma::index() % (TILE_N / WARP_N) * WARP_N; }

KILN_DEVICE void add_step(const Call& call, Position at, int step, const Stage& stage, Accumulator& sums) {
  const auto a = kiln::rows_of(stage.a, top());
  const auto w = kiln::rows_of(stage.w, left());
  if constexpr (!kAddsEachStep) return Mma::multiply_add(sums, a, w);
  Accumulator of_step;
  Mma::multiply(of_step, a, w);
  const int block = step / (kScaleBlock / TERMS);
#pragma unroll
  for (int i = 0; i < Accumulator::kCount; ++i) {
    const Position own = at.moved_within(call, top() + Accumulator::row(i), 0);
    Sum scale = 1;
    if constexpr (kHasABlockScales) scale *= *a_block_scale(call, own, block);
    if constexpr (W_BLOCK_SCALED)
      scale *= *w_block_scale(call, own, part_of(left() + Accumulator::column(i)), block);
    sums[i] += scale * of_step[i];
  }
}

KILN_DEVICE auto& row_factors() {
  __shared__ float factors[TILE_M];
  return factors;
}

template <class Loader>
KILN_DEVICE void finish_a(const auto& call, const Loader& loader, int step, Stage& stage) {
  if constexpr (NORMED) {
    loader.finish(stage.a, [&](int row, int column, float term) {
      const int k = step * TERMS + column;
      return kiln::kIsMultiple<FIXED_K, TERMS> || k < k_of(call)
                 ? term * row_factors()[row] * call.norm_weight[k]
                 : 0.0f;
    });
  } else {
    loader.finish(stage.a);
  }
}

KILN_DEVICE void multiply(const Call& call, Position at, Shared& shared, Accumulator& sums) {
  kiln::Loader<T, decltype(Stage::a), THREADS, kCopy, kWholePieces> a_loader;
  WeightLoader<decltype(Stage::w), kCopy, kWholePieces> w_loader;
  kiln::Pipeline<STAGES, kCopy> pipeline;
  const int steps = steps_of(call);
  if constexpr (NORMED) measure_rows<THREADS>(call, at, row_factors()), __syncthreads();
#pragma unroll 1
  for (int step = -pipeline.kAhead; step < steps; ++step) {
    if (step >= 0) pipeline.wait();
    Stage& next = shared.stages[pipeline.acquire()];
    const int ahead = step + pipeline.kAhead;
    if (ahead < steps)
      a_loader.start(a_tile(call, at, ahead * TERMS), next.a),
          w_loader.start(w_tile(call, at, ahead * TERMS), next.w);
    pipeline.commit();
    if (step >= 0) add_step(call, at, step, shared.stages[pipeline.front()], sums), pipeline.release();
    if (ahead < steps) finish_a(call, a_loader, ahead, next), w_loader.finish(next.w);
  }
}

// It is a barrier at both ends.
KILN_DEVICE void store(const Call& call, Position at, const Accumulator& sums, Shared& shared) {
  constexpr int kRows = staged_rows();
#pragma unroll 1
  for (int first_row = 0; first_row < TILE_M; first_row += kRows) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Accumulator::kCount; ++i) {
      const u32 row = top() + Accumulator::row(i) - first_row;
      if (kRows == TILE_M || row < kRows)
        shared.sums.set(row, left() + Accumulator::column(i), static_cast<float>(sums[i]));
    }
    __syncthreads();
#pragma unroll 1
    for (u32 first = threadIdx.x * kRun; first < kRows * kTileColumns; first += THREADS * kRun) {
      const u32 row = first / kTileColumns, column = first % kTileColumns;
      store_run<kRun>(call, at.moved(first_row + row, column),
                      [&](int part, int i) { return shared.sums.get(row, tile_row_of(part, column) + i); });
    }
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
    gemm_mma(const __grid_constant__ Call call) {
  extern __shared__ Shared dynamic_shared[];
  for_each_tile<BAND, DIES>(call, [&](Position at) KILN_INLINED {
    Accumulator sums = {};
    multiply(call, at, *dynamic_shared, sums);
    store(call, at, sums, *dynamic_shared);
  });
}
