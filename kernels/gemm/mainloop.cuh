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
    else if constexpr (kIsPacked)
      sum_decoded(steps, sums, await_step, meanwhile);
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

  // Each panel of weights is decoded while the one before is multiplied. With DECODES_AHEAD that may be the
  // last of the stage before, which is then held until this one has come. K's last step may have fewer
  // panels.
  template <class Sums, class Await, class Work>
  KILN_DEVICE void sum_decoded(int steps, Sums& sums, Await await_step, Work meanwhile) {
    constexpr int kLastDepth = FIXED_K == kiln::kAnySize ? 0 : kiln::cdiv(FIXED_K % DEPTH, 64) * 64 % DEPTH;
    const int whole_steps = kLastDepth > 0 && has_end_of_k ? steps - 1 : steps;
    u32 previous = 0;
    const auto add_step = [&]<int TERMS>(int step, kiln::Size<TERMS>) {
      await_step();
      add_panels<TERMS>(sums, [&] {
        if (step > 0) release(previous);
      });
      release_factors();
      if constexpr (!DECODES_AHEAD) release(state_.index);
      previous = state_.index, state_.advance();
      meanwhile(step);
    };
    Mma::fence(sums);
#pragma unroll 1
    for (int step = 0; step < whole_steps; ++step) add_step(step, kiln::Size<DEPTH>(DEPTH));
    if constexpr (kLastDepth > 0) {
      if (has_end_of_k) add_step(whole_steps, kiln::Size<kLastDepth>(kLastDepth));
    }
    if constexpr (DECODES_AHEAD) Mma::wait(sums), release(previous);
  }

  // Panels take turns between two sets of registers, if a stage has two.
  template <int TERMS, bool SMALL_SCALES = false, class Sums, class Release>
  KILN_DEVICE void add_panels(Sums& sums, Release release_previous) const {
    constexpr int kLag = TERMS > 64 ? 1 : 0;
    const Stage& stage = stages_[state_.index];
    const auto& scales = pipeline_.factors[state_.index];
    if constexpr (kDecodesFasterWithSmallScales && !SMALL_SCALES) {
      if (scales.are_all_small()) return add_panels<TERMS, true>(sums, release_previous);
    }
#pragma unroll
    for (int k = 0; k < TERMS; k += 64) {
      if (DECODES_AHEAD || k > 0) Mma::wait<kLag>();
      if (DECODES_AHEAD && k == 64 * kLag) release_previous();
      kiln::RegOperand<T, kiln::RegTile<float, Sums::kRows, 64, Mma::Layout>> weights;
#pragma unroll
      for (int slab = 0; slab < Sums::kSlabs; ++slab)
        scales.template decode<SMALL_SCALES>(stage.w,
                                             first_row + slab * Slab::kRows + kiln::wave_index() % 4 * 16, k,
                                             weights.words + 16 * slab);
      Mma::multiply_add(sums, weights, kiln::rows_of(stage.a.panel(k)));
    }
    if constexpr (!DECODES_AHEAD) Mma::wait(sums);
  }

  // A stage is released once the next one's instructions are queued, so the tensor cores never wait. That
  // cannot be where the instructions read widened weights from registers that the next step fills.
  template <class Sums, class Await, class Work>
  KILN_DEVICE void sum_inside_wgmma(int steps, Sums& sums, Await await_step, Work meanwhile) {
    constexpr int kLag = Mma::kIsAsync && !kWidens ? 1 : 0;
    u32 previous = 0;
    Mma::fence(sums);
#pragma unroll 1
    for (int step = 0; step < steps; ++step, state_.advance()) {
      await_step();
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
