// The persistent kernel's way from a tile's sums to y. The tensor cores rest meanwhile, so it waits for no
// global memory: a spare warp has fetched the scales and the bias, and TMA takes the outputs away.
#pragma once

#include "mainloop.cuh"

using Results = kiln::RegTile<float, Accumulator::kRows, TILE_N, Mma::Layout>;

// A tile's scales and bias, in shared memory.
class ScaleAndBias {
 public:
  static KILN_DEVICE bool are_needed(const Call& call) { return is_scaled(call) || call.bias != nullptr; }

  KILN_DEVICE void init() { fetched_.init(32), used_.init(kConsumerThreads); }

  // One warp, for the block's tile of that number.
  KILN_DEVICE void fetch(const Call& call, Origin at, u32 number) {
    used_.await(~number & 1);
#pragma unroll 2
    for (int i = kiln::lane_index(); i < TILE_N; i += 32)
      columns_[i] = {w_scale(call, at.batch, at.n + i), call.bias != nullptr ? bias(call, at.n + i) : 0.0f};
#pragma unroll 2
    for (int i = kiln::lane_index(); i < TILE_M; i += 32) row_scales_[i] = a_scale(call, at.batch, at.m + i);
    fetched_.arrive();
  }

  // Every consumer, likewise.
  KILN_DEVICE void apply(int first_row, Results& values, u32 number) {
    fetched_.await(number & 1);
#pragma unroll
    for (int i = 0; i < Results::kInASlab; ++i) {
      const Column column = columns_[Results::column(i)];
#pragma unroll
      for (int j = i; j < Results::kCount; j += Results::kInASlab)
        values[j] = values[j] * row_scales_[first_row + Results::row(j)] * column.scale + column.bias;
    }
    used_.arrive();
  }

 private:
  struct alignas(8) Column {
    float scale;
    float bias;
  };

  alignas(16) Column columns_[TILE_N];
  float row_scales_[TILE_M];
  kiln::Barrier fetched_;
  kiln::Barrier used_;
};
