// What fills the stages for groups of rows. It is a whole warpgroup. One of its threads has TMA load the
// operands, and its second warp copies their factors with cp.async. If the rows of a are gathered, all four
// warps copy both.
#pragma once

#include "block_scales.cuh"

constexpr int kLoaders = kiln::wgmma::kThreads;
constexpr int kCopiers = kGathers ? kLoaders : kHasFactors ? 32 : 0;

template <int COUNT>
class GroupLoader {
 public:
  // With constant_w, it finds its first tile and loads those weights before it awaits the previous kernel.
  KILN_DEVICE GroupLoader(const Call& call, const kiln::TensorMap& a, const kiln::TensorMap& w, Stage* stages,
                          Pipeline<COUNT>& pipeline)
      : call_(call), a_(a), w_(w), stages_(stages), pipeline_(pipeline), is_early_(call.constant_w) {
    if (!is_early_) kiln::await_previous_kernel();
  }

  KILN_DEVICE void load(Position at) {
    // The weights of the first tile need not wait for the numbers of its rows either.
    const u32 ahead = is_first_ ? min(COUNT, steps_of(call_)) : 0;
#pragma unroll 1
    for (u32 step = 0; step < ahead; ++step) load_weights(at, step, {step, 0});
    if (is_first_ && is_early_) kiln::await_previous_kernel();
    is_first_ = false;

    u32 starts[kRounds];  // of this thread's rows, in pieces from the start of a
#pragma unroll
    for (int i = 0; i < kRounds; ++i)
      starts[i] = row_in_a(call_, at.moved_within(call_, row(i), 0)) * static_cast<u32>(call_.a_row / kPiece);
    BlockScaleLoader<kGathers ? kLoaders : 32, kGathers> block_scales(call_, at, 0);
#pragma unroll 1
    for (u32 step = 0; step < steps_of(call_); ++step, state_.advance()) {
      if (kGathers || leads) pipeline_.acquire(state_), __syncwarp();
      if (step >= ahead) load_weights(at, step, state_);
      if constexpr (kGathers)
        gather_tokens(starts, static_cast<int>(at.end - at.m - row(0)), step);
      else
        load_tokens(at, step);
      if (!kGathers && leads) continue;
      auto& factors = pipeline_.factors[kHasFactors ? state_.index : 0];
      if constexpr (kHasFactors) factors.used.await(state_.phase ^ 1);
      if constexpr (BLOCK_SCALED) block_scales.load_next(call_, factors);
      if constexpr (kIsPacked) factors.template load_scales<kCopiers>(w_tile(call_, at, step * DEPTH));
      pipeline_.full(state_).arrive_after_copies();
    }
  }

  KILN_DEVICE bool has_work() const { return kGathers || threadIdx.x % kLoaders < 32 + kCopiers; }

  KILN_DEVICE void finish() const { kiln::commit_copies(), kiln::await_copies<0>(); }

  const bool leads = kiln::uniform(threadIdx.x % kLoaders / 32) == 0;  // whether this is the first warp

 private:
  using TileOfTokens = decltype(Stage::a);
  // Eight threads take 128 bytes of a row.
  static constexpr int kPiece = 16 / sizeof(T), kRowsAtOnce = kLoaders / 8, kRounds = TILE_M / kRowsAtOnce;

  static KILN_DEVICE u32 thread() { return threadIdx.x % kLoaders; }
  static KILN_DEVICE u32 row(int round) { return round * kRowsAtOnce + thread() / 8; }

  KILN_DEVICE void load_weights(Position at, u32 step, kiln::RingCursor<COUNT> state) {
    if (!leads || !kiln::is_elected()) return;
    const u32 bytes = sizeof(Stage::w.bytes) + (kGathers ? 0 : boxes(at) * BOX_ROWS * DEPTH * sizeof(T));
    load_w(call_, w_, at, step, stages_[state.index], pipeline_.commit(state, bytes));
  }

  static KILN_DEVICE u32 boxes(Position at) { return kiln::cdiv<u32>(at.end - at.m, BOX_ROWS); }

  // The last box may have rows of the next group.
  KILN_DEVICE void load_tokens(Position at, u32 step) const {
    if (!leads || !kiln::is_elected()) return;
    TileOfTokens& tile = stages_[state_.index].a;
#pragma unroll 1
    for (u32 row = 0; row < at.end - at.m; row += BOX_ROWS) {
#pragma unroll
      for (u32 panel = 0; panel < tile.kPanels; ++panel)
        a_.load<kiln::Reuse::kSome>(
            kiln::MatrixCoordinate{at.m + row, step * DEPTH + panel * tile.kPanelWidth},
            kiln::shared_address(tile.bytes[panel][row]), pipeline_.full(state_));
    }
  }

  // The sums of rows past the last are never stored, so a stage may hold anything there.
  KILN_DEVICE void gather_tokens(const u32 (&starts)[kRounds], int rows_below, u32 step) const {
    const int column = thread() % 8 * kPiece;
    const u32 to = kiln::shared_address(&stages_[state_.index].a) + TileOfTokens::offset_of(row(0), column);
#pragma unroll
    for (int panel = 0; panel < TileOfTokens::kPanels; ++panel) {
      const int k = step * DEPTH + panel * TileOfTokens::kPanelWidth + column;
      const u32 bytes =
          kiln::kIsMultiple<FIXED_K, DEPTH> ? 16 : kiln::clamp(k_of(call_) - k, 0, kPiece) * sizeof(T);
      const uint4* from = kiln::opaque(reinterpret_cast<const uint4*>(call_.a + k));
#pragma unroll
      for (int i = 0; i < kRounds; ++i) {
        if (i * kRowsAtOnce < rows_below)
          kiln::copy_async<16>(
              to + panel * TileOfTokens::kPanelBytes + i * kRowsAtOnce * TileOfTokens::kRowBytes,
              from + starts[i], bytes);
      }
    }
  }

  const Call& call_;
  const kiln::TensorMap &a_, &w_;
  Stage* stages_;
  Pipeline<COUNT>& pipeline_;
  kiln::RingCursor<COUNT> state_;
  const bool is_early_;
  bool is_first_ = true;
};
