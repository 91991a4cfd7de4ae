// y = a w^T on mma.sync, on MFMA, or with plain multiply-adds.
//
// A block takes tile after tile. For each it walks along K, while the next steps of both operands are on
// their way into shared memory. Each wave multiplies a WARP_M x WARP_N part of the tile; with scalars the
// block is one unit. The sums leave through shared memory, so that the epilogue is one short loop over runs
// of a row.
#include "call.cuh"
#include "kiln/tile/loader.cuh"
#include "kiln/tile/mma.cuh"

// A short step of a small tile has so few products that the loop itself would show.
using Scalars = kiln::Scalars<kiln::GridLayout<SIDE, SIDE>, (TILE_M == 64 && TERMS == 16 ? 4 : 2)>;
using Mma = kiln::Mma<T, kiln::Conditional<MATRIX_CORES, kiln::Wave, Scalars>>;
using Accumulator = Mma::Accumulator<WARP_M, WARP_N>;

constexpr kiln::Copy kCopy = MATRIX_CORES ? kiln::kBlockCopy : kiln::Copy::kPlain;
constexpr bool kWholePieces = kCopy == kiln::Copy::kAsync && K * sizeof(T) % 16 == 0;
constexpr int kSteps = kiln::cdiv<i64>(K, TERMS);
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

KILN_DEVICE void add_step(const Call& call, Origin at, int step, const Stage& stage, Accumulator& sums) {
  const auto a = kiln::rows_of(stage.a, top());
  const auto w = kiln::rows_of(stage.w, left());
  if constexpr (!kAddsEachStep) return Mma::multiply_add(sums, a, w);
  Accumulator of_step;
  Mma::multiply(of_step, a, w);
  const int block = step / (kScaleBlock / TERMS);
#pragma unroll
  for (int i = 0; i < Accumulator::kCount; ++i) {
    const Sum scale = BLOCK_SCALED
                          ? *a_block_scale(call, at.batch, at.m + top() + Accumulator::row(i), block) *
                                *w_block_scale(call, at.batch, at.n, block)
                          : 1;
    sums[i] += scale * of_step[i];
  }
}

KILN_DEVICE void multiply(const Call& call, Origin at, Shared& shared, Accumulator& sums) {
  const kiln::GlobalTile<const T> a{call.a + at.batch * call.a_batch + at.m * call.a_row, call.a_row,
                                    static_cast<int>(call.M - at.m), K};
  const kiln::GlobalTile<const T> w{call.w + at.batch * call.w_batch + at.n * call.w_row, call.w_row,
                                    static_cast<int>(N - at.n), K};
  kiln::Loader<T, decltype(Stage::a), THREADS, kCopy, kWholePieces> a_loader;
  kiln::Loader<T, decltype(Stage::w), THREADS, kCopy, kWholePieces> w_loader;
  kiln::Pipeline<STAGES, kCopy> pipeline;
#pragma unroll 1
  for (int step = -pipeline.kAhead; step < kSteps; ++step) {
    if (step >= 0) pipeline.wait();
    Stage& next = shared.stages[pipeline.acquire()];
    const int ahead = step + pipeline.kAhead;
    if (ahead < kSteps)
      a_loader.start(a.moved(0, ahead * TERMS), next.a), w_loader.start(w.moved(0, ahead * TERMS), next.w);
    pipeline.commit();
    if (step >= 0) add_step(call, at, step, shared.stages[pipeline.front()], sums), pipeline.release();
    if (ahead < kSteps) a_loader.finish(next.a), w_loader.finish(next.w);
  }
}

// It is a barrier at both ends.
KILN_DEVICE void store(const Call& call, Origin at, const Accumulator& sums, Shared& shared) {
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
    for (u32 first = threadIdx.x * kRun; first < kRows * TILE_N; first += THREADS * kRun) {
      const int row = first / TILE_N, column = first % TILE_N;
      float values[kRun];
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] = shared.sums.get(row, column + i);
      store_outputs(call, at.batch, at.m + first_row + row, at.n + column, values);
    }
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS) gemm_mma(const Call call) {
  extern __shared__ Shared dynamic_shared[];
  scheduler_for<TILE_M, TILE_N, BAND, 1, DIES>(call).for_each([&](kiln::Tile tile) {
    Accumulator sums = {};
    multiply(call, Origin::of(tile), *dynamic_shared, sums);
    store(call, Origin::of(tile), sums, *dynamic_shared);
  });
}
