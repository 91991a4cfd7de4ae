// The way out for kernels whose matrix instructions scatter a tile's sums over the lanes: through shared
// memory, and then in runs along the rows by one short loop.
#pragma once

#include "call.cuh"

struct StagedSums {
  static constexpr int kRun = 4;

  // Once every sum is in place. It is a barrier at both ends.
  KILN_DEVICE void store(const Call& call, Origin origin) const {
    __syncthreads();
#pragma unroll 1
    for (int first = threadIdx.x * kRun; first < TILE_M * TILE_N; first += THREADS * kRun) {
      const int row = first / TILE_N;
      const int column = first % TILE_N;
      float values[kRun];
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] = at[row][column + i];
      store_outputs(call, origin.batch, origin.m + row, origin.n + column, values);
    }
    __syncthreads();
  }

  alignas(16) float at[TILE_M][TILE_N + kRun];
};
