// y = a w^T. Each block takes tile after tile. One thread has TMA fill a ring of stages, and two warpgroups
// multiply them, each for 64 of the tile's rows.
#include "kiln/tile/scheduler.cuh"
#include "kiln/tile/store.cuh"
#include "kiln/tile/tma.cuh"
#include "kiln/tile/wgmma.cuh"

using kiln::cdiv, kiln::u32;
using Mma = kiln::Mma<T, kiln::Warpgroup>;
using Sums = Mma::Accumulator<64, TILE_N>;
using Pipeline = kiln::Pipeline<STAGES, kiln::Copy::kTma>;
constexpr int kConsumers = 2 * TILE_M;  // threads

struct Stage {
  Mma::Tile<TILE_M, DEPTH> a;
  Mma::Tile<TILE_N, DEPTH> w;
};

struct Shared {
  Stage stages[STAGES];
  Pipeline pipeline;
};

KILN_DEVICE void multiply(int steps, Shared& shared, Pipeline::State& at, Sums& sums) {
  const int first_row = Mma::index() * Sums::kRows;
  u32 previous = 0;
  Mma::fence(sums);
  for (int step = 0; step < steps; ++step, at.advance()) {
    shared.pipeline.wait(at);
    const Stage& stage = shared.stages[at.index];
    Mma::multiply_add(sums, kiln::rows_of(stage.a, first_row), kiln::rows_of(stage.w));
    Mma::wait<1>();  // the step before is done, while this one runs
    if (step > 0) shared.pipeline.release(previous);
    previous = at.index;
  }
  Mma::wait(sums);
  shared.pipeline.release(previous);
}

extern "C" __global__ void tile_product(const Call call, const __grid_constant__ kiln::TensorMap a,
                                        const __grid_constant__ kiln::TensorMap w) {
  extern __shared__ Shared memory[];
  Shared& shared = *memory;
  if (threadIdx.x == 0) shared.pipeline.init(kConsumers / 32), kiln::Barrier::publish();
  __syncthreads();

  const int rows = call.M, columns = call.N, steps = cdiv<int>(call.K, DEPTH);
  const kiln::BandedScheduler<16> tiles{{u32(call.B), cdiv<u32>(rows, TILE_M), cdiv<u32>(columns, TILE_N)}};
  Pipeline::State at;
  if (threadIdx.x == kConsumers) {
    tiles.for_each([&](kiln::Tile tile) {
      for (int step = 0; step < steps; ++step, at.advance()) {
        shared.pipeline.acquire(at);
        kiln::Barrier& full = shared.pipeline.commit(at, sizeof(Stage));
        kiln::tma_load(a, {tile.batch, tile.row * TILE_M, u32(step) * DEPTH}, shared.stages[at.index].a,
                       full);
        kiln::tma_load(w, {tile.batch, tile.column * TILE_N, u32(step) * DEPTH}, shared.stages[at.index].w,
                       full);
      }
    });
  } else if (threadIdx.x < kConsumers) {
    tiles.for_each([&](kiln::Tile tile) {
      Sums sums = {};
      multiply(steps, shared, at, sums);
      const kiln::GlobalTile<T> y{call.y + tile.batch * call.M * call.N, call.N, rows, columns};
      kiln::store_aligned_tile<Sums>(
          y.moved(tile.row * TILE_M + Mma::index() * Sums::kRows, tile.column * TILE_N),
          [&](int i) { return sums[i]; });
    });
  }
}
