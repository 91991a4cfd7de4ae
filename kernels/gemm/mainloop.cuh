// The loop over K that the Hopper kernels share. Warpgroups multiply the stages of stages.cuh.
//
// WGMMA has 64 rows, and a width that comes in small steps. Its rows are those of a, or if TRANSPOSED those
// of w, so that the tile can fit any M closely. Weights that are narrower than a are widened or decoded in
// registers on their way.
#pragma once

#include "kiln/tile/floats.cuh"
#include "kiln/tile/wgmma.cuh"
#include "stages.cuh"

// The consumers share out WGMMA's rows.
constexpr int kHeight = (TRANSPOSED ? TILE_N : TILE_M) / CONSUMERS, kWidth = TRANSPOSED ? TILE_M : TILE_N;

using Unit = kiln::Conditional<kiln::kIsSame<T, float>, kiln::FloatGroup<kHeight, kWidth>, kiln::Warpgroup>;
using Mma = kiln::Mma<T, Unit>;
using Accumulator = Mma::Accumulator<kHeight, kWidth>;
using Slab = Mma::Accumulator<Mma::Layout::kRows, Accumulator::kColumns>;

constexpr bool kWidens = sizeof(W) < sizeof(T);
static_assert(TRANSPOSED || !kWidens, "only WGMMA's left operand can be in registers");

// One warpgroup. With KEEPS_RANK it holds its group's rank in a register, and does not read a slow special
// one at each step.
template <int COUNT, bool KEEPS_RANK = false>
class Consumer {
 public:
  KILN_DEVICE Consumer(Stage* stages, Pipeline<COUNT>& pipeline)
      : first_row(Mma::index() * Accumulator::kRows), stages_(stages), pipeline_(pipeline) {}

  // `prepare(stage, factors)` may change each stage before it is used. Unless the sums are PROMOTED, which
  // leaves a consumer no idle time, `meanwhile` is called with each step's number while the tensor cores work
  // on it. The sums may be narrower than the tile.
  template <class Sums, class Prepare, class Work>
  KILN_DEVICE void multiply(int steps, Sums& sums, Prepare prepare, Work meanwhile) {
    const auto await_step = [&] {
      pipeline_.wait(state_);
      prepare(stages_[state_.index], factors());
    };
    sums = {};
    if constexpr (PROMOTED)
      sum_outside_wgmma(steps, sums, await_step);
    else
      sum_inside_wgmma(steps, sums, await_step, meanwhile);
  }

  // Calls `use` while it holds the next FURTHER stages, with the number of the first.
  template <int FURTHER, class Use>
  KILN_DEVICE void with_further_stages(Use use) {
    kiln::RingCursor<COUNT> ahead = state_;
#pragma unroll
    for (int i = 0; i < FURTHER; ++i, ahead.advance()) pipeline_.wait(ahead);
    use(state_.index);
    // Without it, TMA could refill a stage that ldmatrix is still reading.
    if constexpr (FURTHER > 0) kiln::fence_proxy_async();
#pragma unroll
    for (int i = 0; i < FURTHER; ++i, state_.advance())
      release_factors(), __syncwarp(), release(state_.index);
  }

  int first_row;             // in the tile, along WGMMA's rows
  bool has_end_of_k = true;  // whether its last step is K's

 private:
  template <int ROWS>
  KILN_DEVICE auto rows(int first) const {
    if constexpr (kWidens)
      return kiln::widened_rows_of<T, ROWS, Mma::Layout>(stages_[state_.index].w, first_row + first);
    else if constexpr (TRANSPOSED)
      return kiln::rows_of(stages_[state_.index].w, first_row + first);
    else
      return kiln::rows_of(stages_[state_.index].a, first_row + first);
  }

  KILN_DEVICE auto columns() const {
    if constexpr (TRANSPOSED)
      return kiln::rows_of(stages_[state_.index].a);
    else
      return kiln::rows_of(stages_[state_.index].w);
  }

  KILN_DEVICE Factors& factors() const { return pipeline_.factors[kHasFactors ? state_.index : 0]; }

  KILN_DEVICE void release_factors() const {
    if constexpr (kHasFactors) factors().used.arrive();
  }

  // One lane speaks for its warp.
  KILN_DEVICE void release(u32 stage) const {
    if constexpr (!Mma::kIsAsync) __syncwarp();
    pipeline_.template release<Group::kBlocks>(stage, KEEPS_RANK ? first_rank_ : Group::first_rank());
  }

  template <class Sums>
  KILN_DEVICE void add_decoded(Sums& sums, bool ends_k) const {
    constexpr int kLastDepth = FIXED_K == kiln::kAnySize ? 0 : kiln::cdiv(FIXED_K % DEPTH, 64) * 64;
    if constexpr (kLastDepth % DEPTH != 0) {
      if (ends_k) return add_panels<kLastDepth, false>(sums);
    }
    if constexpr (kDecodesFasterWithSmallScales) {
      if (pipeline_.factors[state_.index].are_all_small()) return add_panels<DEPTH, true>(sums);
    }
    add_panels<DEPTH, false>(sums);
  }

  // Each panel of weights is decoded while the one before is multiplied.
  template <int TERMS, bool SMALL_SCALES, class Sums>
  KILN_DEVICE void add_panels(Sums& sums) const {
    const Stage& stage = stages_[state_.index];
    const auto& scales = pipeline_.factors[state_.index];
#pragma unroll
    for (int k = 0; k < TERMS; k += stage.a.kPanelWidth) {
      if (k > 0) Mma::wait<1>();
      kiln::RegOperand<T, kiln::RegTile<float, Sums::kRows, 64, Mma::Layout>> weights;
#pragma unroll
      for (int slab = 0; slab < Sums::kSlabs; ++slab)
        scales.template decode<SMALL_SCALES>(stage.w,
                                             first_row + slab * Slab::kRows + kiln::wave_index() % 4 * 16, k,
                                             weights.words + 16 * slab);
      Mma::multiply_add(sums, weights, kiln::rows_of(stage.a.panel(k)));
    }
    Mma::wait(sums);
  }

  // A stage is released once the next one's instructions are queued, so the tensor cores never wait. That
  // cannot be where the instructions read registers that the next step fills.
  template <class Sums, class Await, class Work>
  KILN_DEVICE void sum_inside_wgmma(int steps, Sums& sums, Await await_step, Work meanwhile) {
    constexpr int kLag = Mma::kIsAsync && !kWidens ? 1 : 0;
    u32 previous = 0;
    Mma::fence(sums);
#pragma unroll 1
    for (int step = 0; step < steps; ++step, state_.advance()) {
      await_step();
      if constexpr (kIsPacked)
        add_decoded(sums, has_end_of_k && step == steps - 1);
      else
        Mma::multiply_add(sums, rows<Sums::kRows>(0), columns());
      release_factors();
      Mma::wait<kLag>();
      if (step >= kLag) release(kLag == 1 ? previous : state_.index);
      previous = state_.index;
      meanwhile(step);
    }
    Mma::wait();
    if constexpr (kLag == 1) release(previous);
    Mma::fence(sums);
  }

  // The tensor cores keep too few bits of an 8-bit float's sum, so each step's is scaled and added in f32.
  // Meanwhile another warpgroup has them.
  template <class Sums, class Await>
  KILN_DEVICE void sum_outside_wgmma(int steps, Sums& totals, Await await_step) {
    using Slab = Mma::Accumulator<Mma::Layout::kRows, Sums::kColumns>;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, state_.advance()) {
      await_step();
#pragma unroll
      for (int slab = 0; slab < Sums::kSlabs; ++slab) {
        Slab sums;
        Mma::multiply(sums, rows<Slab::kRows>(slab * Slab::kRows), columns());
        float scales[Slab::kCount];
        const bool is_last = slab == Sums::kSlabs - 1;
        if constexpr (READS_SCALES_EARLY) read_scales(slab, is_last, scales);
        Mma::wait();
        if constexpr (!READS_SCALES_EARLY) read_scales(slab, is_last, scales);
        if (is_last) release(state_.index);
        Mma::fence(sums);
#pragma unroll
        for (int i = 0; i < Slab::kCount; ++i) totals[slab * Slab::kCount + i] += scales[i] * sums[i];
      }
    }
  }

  template <int SUMS>
  KILN_DEVICE void read_scales(int slab, bool is_last, float (&of_sums)[SUMS]) const {
    const int top = first_row + slab * Slab::kRows;
#pragma unroll
    for (int i = 0; i < SUMS; ++i) {
      const u32 in_a =
          TRANSPOSED ? Factors::place_of_row(Slab::column(0)) + Factors::place_of_row(Mma::Layout::step(i))
                     : top + Slab::row(i);
      const u32 in_w = !TRANSPOSED                 ? Mma::Layout::step(i)
                       : kRowsAScale < Slab::kRows ? top + Slab::row(0)
                                                   : top;
      of_sums[i] = (kHasABlockScales ? factors().a[in_a] : 1.0f) *
                   (W_BLOCK_SCALED ? factors().w[in_w / kRowsAScale] : 1.0f);
    }
    if (is_last) release_factors();
  }

  Stage* stages_;
  Pipeline<COUNT>& pipeline_;
  // The compiler cannot redo a shuffle.
  u32 first_rank_ = KEEPS_RANK ? kiln::shuffle(Group::first_rank(), 0) : 0;
  kiln::RingCursor<COUNT> state_;
};
