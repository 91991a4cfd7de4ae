// The stages that both Hopper kernels pass their operands through, and the threads that fill them.
//
// Each stage holds 128 bytes of each of a tile's rows of w, and as many terms of its rows of a. A producer
// thread has TMA fill it. Block scales and a norm's weights travel in the same stage, copied by one more
// warp.
//
// GROUP_M x GROUP_N blocks of a cluster have neighbouring tiles, and multicast the operands that they have in
// common. So a stage is free only when the whole group has released it.
#pragma once

#include "call.cuh"
#include "kiln/overlap.cuh"
#include "kiln/tile/tma.cuh"

using Group = kiln::BlockGroup<GROUP_M, GROUP_N>;

constexpr int kConsumerThreads = CONSUMERS * kiln::wgmma::kThreads;
enum LoadingWarp { kOperands = kConsumerThreads / 32, kFactors, kScaleAndBias };
constexpr bool kHasFactors = BLOCK_SCALED || NORMED;

// So many rows of a tile of w are sure to have one block scale. It is the lowest bit of any of these.
constexpr int kScaleEdges = PART_ROWS | kColumnsAScale | (TRANSPOSED ? kiln::wgmma::kRows : 0);
constexpr int kRowsAScale = kScaleEdges & -kScaleEdges;

constexpr kiln::Reuse kReuseOfW = STREAMS_W ? kiln::Reuse::kNone : kiln::Reuse::kSome;
constexpr int kStepsPrefetched = 4;  // More only hold up the previous kernel.

struct Stage {
  kiln::SharedTile<T, TILE_M, DEPTH> a;
  kiln::SharedTile<W, TILE_N, DEPTH> w;
};

// What one step's operands are multiplied by.
struct alignas(NORMED ? 16 : 8) Factors {
  T norm_weights[NORMED ? DEPTH : 1];
  float a[kHasABlockScales ? TILE_M : 1];
  float w[BLOCK_SCALED ? TILE_N / kRowsAScale : 1];
  // Every reader arrives here. Racecheck does not follow one lane's release of a stage for its whole warp.
  kiln::Barrier used;
};

template <int COUNT>
struct Pipeline : kiln::Pipeline<COUNT, kiln::Copy::kTma> {
  // By one thread, before the block and its group synchronise.
  KILN_DEVICE void init() {
    kiln::Pipeline<COUNT, kiln::Copy::kTma>::init(Group::kBlocks * kConsumerThreads / 32,
                                                  kHasFactors ? 1 + 32 : 1);
    for (int i = 0; kHasFactors && i < COUNT; ++i) factors[i].used.init(kConsumerThreads);
    kiln::Barrier::publish();
  }

  Factors factors[kHasFactors ? COUNT : 1];
};

// A tile, and the part of K that this block sums for it.
struct Job : Position {
  static KILN_DEVICE Job of(kiln::Tile of_group, kiln::Steps steps) {
    return {Position::of(Group::own(of_group)), steps};
  }

  // A tensor that all batches share is mapped as one batch.
  KILN_DEVICE u32 batch_in(i64 batch_stride) const { return batch_stride != 0 ? batch : 0; }

  // Rows past the end of a are not loaded, since TMA's zeros for them can double a product's time. Their sums
  // are never stored, so a stage may hold anything there.
  KILN_DEVICE int rows(const Call& call) const {
    return kiln::clamp(static_cast<int>(call.M - m), 0, TILE_M);
  }

  kiln::Steps steps;
};

// By the whole block, before it synchronises. The rows that its first job does not load take less power as
// zeros. That does not matter for low tiles, which wait for memory.
template <int COUNT>
KILN_DEVICE void clear_spare_rows(const Call& call, const Job& first, Stage (&stages)[COUNT]) {
  constexpr int kPieces = 128 / sizeof(uint4), kPanels = decltype(Stage::a)::kPanels;
  const int rows = first.rows(call);
  if (rows == TILE_M) return;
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
    const u32 share = kRowStep * Group::right().first_row<kiln::SharedTile<W, PART_ROWS, DEPTH>>();
#pragma unroll 1
    for (int step = job.steps.first; step < min(job.steps.first + kStepsPrefetched, job.steps.end); ++step) {
#pragma unroll
      for (int row = 0; row < TILE_N; row += PART_ROWS) {
        const kiln::Coordinate at = place_in_w(job, row, step);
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
  KILN_DEVICE kiln::Coordinate place_in_w(const Job& job, int row, u32 step) const {
    return {job.batch_in(call_.w_batch), row_of_w(part_of(row), job.n + column_of(row)), step * DEPTH};
  }

  // A lane that fell behind could miss a phase of the barrier.
  KILN_DEVICE void acquire(kiln::RingCursor<COUNT> state) const { pipeline_.acquire(state), __syncwarp(); }

  KILN_DEVICE void load_weights(const Job& job, int step, kiln::RingCursor<COUNT> state) {
    acquire(state);
    if (!kiln::is_elected()) return;
    kiln::Barrier& full =
        pipeline_.commit(state, job.rows(call_) * DEPTH * sizeof(T) + sizeof(Stage::w.bytes));
#pragma unroll
    for (int row = 0; row < TILE_N; row += PART_ROWS)
      Group::right().load<kReuseOfW, kRowStep>(maps_.w, place_in_w(job, row, step),
                                               stages_[state.index].w.template part<PART_ROWS>(row), full);
  }

  KILN_DEVICE void load_tokens(const Job& job, u32 step) {
    const int own_rows = job.rows(call_) - Group::left().first_row<decltype(Stage::a)>();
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

// One warp. A step leaves no time to work out addresses afresh. The `further` stages after the job's have no
// factors.
template <int COUNT>
KILN_DEVICE void load_factors(const Call& call, const Job& job, Pipeline<COUNT>& pipeline,
                              kiln::RingCursor<COUNT>& state, int further = 0) {
  const int lane = kiln::lane_index();
  const int rows = job.rows(call);
  const Position own = job.moved_within(call, lane, column_of(lane * kRowsAScale));
  const float* a = a_block_scale(call, own, job.steps.first);
  const float* w = w_block_scale(call, own, part_of(lane * kRowsAScale), job.steps.first);
#pragma unroll 1
  for (int step = job.steps.first; step < job.steps.end;
       ++step, state.advance(), a += call.a_scales_block, ++w) {
    Factors& factors = pipeline.factors[state.index];
    factors.used.await(state.phase ^ 1);
    const float* of_row = a;
#pragma unroll 4
    for (int first = 0; kHasABlockScales && first < TILE_M; first += 32, of_row += 32 * call.a_scales_row) {
      if (first + lane < rows) kiln::copy_async<4>(kiln::shared_address(&factors.a[first + lane]), of_row);
    }
    if (BLOCK_SCALED && lane < TILE_N / kRowsAScale)
      kiln::copy_async<4>(kiln::shared_address(&factors.w[lane]), w);
    if (const int k = step * DEPTH + 8 * lane; NORMED && 8 * lane < DEPTH)
      kiln::copy_async<16>(kiln::shared_address(&factors.norm_weights[8 * lane]),
                           call.norm_weight + (k < K ? k : 0), kiln::clamp<int>(K - k, 0, 8) * sizeof(T));
    pipeline.full(state).arrive_after_copies();
  }
  for (int i = 0; i < further; ++i, state.advance()) {
    pipeline.factors[state.index].used.await(state.phase ^ 1);
    pipeline.full(state).arrive();
  }
}
