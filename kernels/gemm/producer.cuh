// What fills the stages for a batch of matrices. One thread has TMA load the operands, and one more warp
// copies their factors.
#pragma once

#include "block_scales.cuh"

enum LoadingWarp { kOperands = kConsumerThreads / 32, kFactors, kScaleAndBias };
constexpr int kStepsPrefetched = 4;  // More only hold up the previous kernel.

// A tile, and the part of K that this block sums for it.
struct Job : Position {
  static KILN_DEVICE Job of(const Call& call, kiln::Tile of_group, kiln::Steps steps) {
    return {position_of(call, Group::own(of_group)), steps};
  }

  // A tensor that all batches share is mapped as one batch.
  KILN_DEVICE u32 batch_in(i64 batch_stride) const { return batch_stride != 0 ? batch : 0; }

  // Rows past the end of a are not loaded, since TMA's zeros for them can double a product's time. Their sums
  // are never stored, so a stage may hold anything there.
  KILN_DEVICE int rows() const { return kiln::clamp(static_cast<int>(end - m), 0, TILE_M); }

  kiln::Steps steps;
};

// By the whole block, before it synchronises. The rows that its first job does not load take less power as
// zeros. That does not matter for low tiles, which wait for memory.
template <int COUNT>
KILN_DEVICE void clear_spare_rows(const Job& first, Stage (&stages)[COUNT]) {
  constexpr int kPieces = 128 / sizeof(uint4), kPanels = decltype(Stage::a)::kPanels;
  const int rows = TILE_M > 64 ? first.rows() : TILE_M;
#pragma unroll 1
  for (int i = rows * kPieces + threadIdx.x; i < TILE_M * kPieces; i += THREADS) {
#pragma unroll
    for (int panel = 0; panel < COUNT * kPanels; ++panel)
      reinterpret_cast<uint4*>(stages[panel / kPanels].a.bytes[panel % kPanels])[i] = {};
  }
  kiln::fence_proxy_async();
}

struct OperandMaps {
  const kiln::TensorMap &a, &last_of_a, &w;
};

// One warp, whose counters and addresses the compiler can then keep in uniform registers. One lane loads.
template <int COUNT>
class Producer {
 public:
  KILN_DEVICE Producer(const Call& call, OperandMaps maps, Stage* stages, Pipeline<COUNT>& pipeline)
      : call_(call), maps_(maps), stages_(stages), pipeline_(pipeline) {}

  // By one lane, while the previous kernel finishes: weights are seldom its output, and take the longest to
  // come.
  KILN_DEVICE void prefetch(const Job& job) const {
    maps_.a.prefetch(), maps_.last_of_a.prefetch(), maps_.w.prefetch();
    const u32 share = kRowStep * Group::right().first_row<kiln::SharedTile<W, PART_ROWS, kElementsAStep>>();
#pragma unroll 1
    for (int step = job.steps.first; step < min(job.steps.first + kStepsPrefetched, job.steps.end); ++step) {
#pragma unroll
      for (int row = 0; row < TILE_N; row += PART_ROWS) {
        const kiln::Coordinate at = place_in_w(call_, job, row, step);
        maps_.w.prefetch<kReuseOfW>({at.batch, at.row + share, at.column});
      }
    }
  }

  // Where the caller promises that they are not its output, they may fill every stage meanwhile. The group's
  // barriers must be ready.
  KILN_DEVICE void load_constant_weights(const Job& job) {
    if (!call_.constant_w) return;
#pragma unroll 1
    for (; ahead_ < min(COUNT, job.steps.count()); ++ahead_)
      load_weights(job, job.steps.first + ahead_, {static_cast<u32>(ahead_), 0});
  }

  KILN_DEVICE void load(const Job& job) {
    int step = job.steps.first;
#pragma unroll 1
    for (; ahead_ > 0; --ahead_, ++step, state_.advance()) load_tokens(job, step);
#pragma unroll 1
    for (; step < job.steps.end; ++step, state_.advance())
      load_weights(job, step, state_), load_tokens(job, step);
  }

  // Has `load(stage, barrier)` put so many bytes of something else in the next stage.
  template <class Load>
  KILN_DEVICE void fill(u32 bytes, Load load) {
    acquire(state_);
    if (kiln::is_elected()) load(stages_[state_.index], pipeline_.commit(state_, bytes));
    state_.advance();
  }

  KILN_DEVICE void drain() const { pipeline_.drain(state_); }

 private:
  // A lane that fell behind could miss a phase of the barrier.
  KILN_DEVICE void acquire(kiln::RingCursor<COUNT> state) const { pipeline_.acquire(state), __syncwarp(); }

  KILN_DEVICE void load_weights(const Job& job, int step, kiln::RingCursor<COUNT> state) {
    acquire(state);
    if (!kiln::is_elected()) return;
    kiln::Barrier& full = pipeline_.commit(state, job.rows() * DEPTH * sizeof(T) + sizeof(Stage::w.bytes));
    load_w(call_, maps_.w, job, step, stages_[state.index], full);
  }

  KILN_DEVICE void load_tokens(const Job& job, u32 step) {
    const int own_rows = job.rows() - Group::left().first_row<decltype(Stage::a)>();
    if ((Group::kBlocks > 1 && own_rows <= 0) || !kiln::is_elected()) return;
    Group::left().load(own_rows >= TILE_M / GROUP_N ? maps_.a : maps_.last_of_a,
                       {job.batch_in(call_.a_batch), job.m, step * DEPTH}, stages_[state_.index].a,
                       pipeline_.full(state_));
  }

  const Call& call_;
  OperandMaps maps_;
  Stage* stages_;
  Pipeline<COUNT>& pipeline_;
  kiln::RingCursor<COUNT> state_;
  int ahead_ = 0;  // So many of this job's steps have their weights already.
};

// One warp. The `further` stages after the job's have no factors.
template <int COUNT>
KILN_DEVICE void load_factors(const Call& call, const Job& job, Pipeline<COUNT>& pipeline,
                              kiln::RingCursor<COUNT>& state, int further = 0) {
  const int lane = kiln::lane_index();
  BlockScaleLoader<32> block_scales(call, job, job.steps.first);
#pragma unroll 1
  for (int step = job.steps.first; step < job.steps.end; ++step, state.advance()) {
    auto& factors = pipeline.factors[state.index];
    factors.used.await(state.phase ^ 1);
    if constexpr (BLOCK_SCALED) block_scales.load_next(call, factors);
    if constexpr (kIsPacked) factors.template load_scales<32>(w_tile(call, job, step * DEPTH));
    if (const int k = step * DEPTH + 8 * lane; NORMED && 8 * lane < DEPTH)
      kiln::copy_async<16>(kiln::shared_address(&factors.norm_weights[8 * lane]),
                           call.norm_weight + (k < k_of(call) ? k : 0),
                           kiln::clamp(k_of(call) - k, 0, 8) * sizeof(T));
    pipeline.full(state).arrive_after_copies();
  }
  for (int i = 0; i < further; ++i, state.advance()) {
    pipeline.factors[state.index].used.await(state.phase ^ 1);
    pipeline.full(state).arrive();
  }
}
