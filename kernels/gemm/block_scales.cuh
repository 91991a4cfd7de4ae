// Copies a tile's block scales into the stages with cp.async. A step leaves no time to work out their
// addresses afresh.
#pragma once

#include "stages.cuh"

// Each of COPIERS threads has the scales of some rows of a, and at most one of w. Unless the rows are
// GATHERED, the address of its first tells it the others.
template <int COPIERS, bool GATHERED = false>
class BlockScaleLoader {
 public:
  KILN_DEVICE BlockScaleLoader(const Call& call, Position at, int first_step)
      : rows_below_(kiln::clamp(static_cast<int>(at.end - at.m), 0, TILE_M) - thread()) {
    if constexpr (kHasABlockScales) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i)
        a_[i] = a_block_scale(call, at.moved_within(call, i * COPIERS + thread(), 0), first_step);
    }
    const u32 in_w = thread() * kRowsAScale;
    if constexpr (W_BLOCK_SCALED)
      w_ = w_block_scale(call, at.moved_within(call, 0, column_of(in_w)), part_of(in_w), first_step);
  }

  KILN_DEVICE void load_next(const auto& call, Factors& factors) {
    const float* of_row = a_[0];
#pragma unroll 4
    for (int i = 0; kHasABlockScales && i < kRounds; ++i, of_row += COPIERS * call.a_scales_row) {
      if (i * COPIERS < rows_below_)
        kiln::copy_async<4>(kiln::shared_address(&factors.a[i * COPIERS + Factors::place_of_row(thread())]),
                            GATHERED ? a_[i % kHeld] : of_row);
    }
    if (W_BLOCK_SCALED && thread() < TILE_N / kRowsAScale)
      kiln::copy_async<4>(kiln::shared_address(&factors.w[thread()]), w_);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) a_[i] += call.a_scales_block;
    ++w_;
  }

 private:
  static constexpr int kRounds = kiln::cdiv(TILE_M, COPIERS), kHeld = GATHERED ? kRounds : 1;

  static KILN_DEVICE int thread() { return threadIdx.x % COPIERS; }

  int rows_below_;
  const float* a_[kHeld] = {};
  const float* w_ = nullptr;
};
