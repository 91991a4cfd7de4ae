// The loop over K that both Hopper kernels share.
//
// Each stage of a pipeline holds 128 bytes of K for a tile of a and one of w. A producer thread has TMA fill
// it, and the consumers' warpgroups multiply it with WGMMA. Block scales travel in the same stage, copied by
// one more warp.
//
// GROUP_M x GROUP_N blocks of a cluster have neighbouring tiles, and multicast the operands that they have in
// common. So a stage is free only when the whole group has released it.
#pragma once

#include "call.cuh"
#include "kiln/overlap.cuh"
#include "kiln/tile/tma.cuh"
#include "kiln/tile/wgmma.cuh"

using Mma = kiln::Mma<T, kiln::Warpgroup>;
using Group = kiln::BlockGroup<GROUP_M, GROUP_N>;

constexpr int kConsumerThreads = CONSUMERS * Mma::kThreads;

// WGMMA's rows are those of a, or if TRANSPOSED those of w. The consumers share them out.
using Accumulator =
    Mma::Accumulator<(TRANSPOSED ? TILE_N : TILE_M) / CONSUMERS, TRANSPOSED ? TILE_M : TILE_N>;
using Slab = Mma::Accumulator<Mma::Layout::kRows, Accumulator::kColumns>;

// So many rows of w are sure to have one block scale.
constexpr int kRowsAScale = TRANSPOSED ? Slab::kRows : (TILE_N | kScaleBlock) & -(TILE_N | kScaleBlock);

constexpr kiln::Reuse kReuseOfW = STREAMS_W ? kiln::Reuse::kNone : kiln::Reuse::kSome;
constexpr int kStepsPrefetched = 2;  // more only compete with the loads themselves

struct Stage {
  Mma::Tile<TILE_M, DEPTH> a;
  Mma::Tile<TILE_N, DEPTH> w;
};

struct alignas(8) BlockScales {
  float a[BLOCK_SCALED ? TILE_M : 1];
  float w[BLOCK_SCALED ? TILE_N / kRowsAScale : 1];
  // Every reader arrives here. Racecheck does not follow one lane's release of a stage for its whole warp.
  kiln::Barrier used;
};

template <int COUNT>
struct Pipeline : kiln::Pipeline<COUNT, kiln::Copy::kTma> {
  // By one thread, before the block and its group synchronise.
  KILN_DEVICE void init() {
    kiln::Pipeline<COUNT, kiln::Copy::kTma>::init(Group::kBlocks * kConsumerThreads / 32,
                                                  BLOCK_SCALED ? 1 + 32 : 1);
    for (int i = 0; BLOCK_SCALED && i < COUNT; ++i) scales[i].used.init(kConsumerThreads);
    kiln::Barrier::publish();
  }

  BlockScales scales[COUNT];
};

// A tile, and the part of K that this block sums for it.
struct Job : Origin {
  static KILN_DEVICE Job of(kiln::Tile of_group, kiln::Steps steps) {
    return {Origin::of(Group::own(of_group)), steps};
  }

  kiln::Steps steps;
};

// One thread.
template <int COUNT>
class Producer {
 public:
  KILN_DEVICE Producer(const Call& call, const kiln::TensorMap& a, const kiln::TensorMap& w, Stage* stages,
                       Pipeline<COUNT>& pipeline)
      : call_(call), a_(a), w_(w), stages_(stages), pipeline_(pipeline) {}

  // While the previous kernel finishes: weights are seldom its output, and take the longest to come.
  KILN_DEVICE void prefetch(const Job& job) const {
    a_.prefetch(), w_.prefetch();
    const u32 first_row = job.n + Group::right().first_row<decltype(Stage::w)>();
#pragma unroll 1
    for (int step = job.steps.first; step < min(job.steps.first + kStepsPrefetched, job.steps.end); ++step)
      w_.prefetch<kReuseOfW>(coordinate(call_.w_batch, job.batch, first_row, step));
  }

  KILN_DEVICE void load(const Job& job) {
#pragma unroll 1
    for (int step = job.steps.first; step < job.steps.end; ++step, state_.advance()) {
      pipeline_.acquire(state_);
      kiln::Barrier& full = pipeline_.commit(state_, sizeof(Stage::a.bytes) + sizeof(Stage::w.bytes));
      Stage& stage = stages_[state_.index];
      Group::right().load<kReuseOfW>(w_, coordinate(call_.w_batch, job.batch, job.n, step), stage.w, full);
      Group::left().load(a_, coordinate(call_.a_batch, job.batch, job.m, step), stage.a, full);
    }
  }

  KILN_DEVICE void drain() const { pipeline_.drain(state_); }

 private:
  // An operand that all batches share is mapped as one batch.
  static KILN_DEVICE kiln::Coordinate coordinate(i64 batch_stride, u32 batch, u32 row, u32 step) {
    return {batch_stride != 0 ? batch : 0, row, step * DEPTH};
  }

  const Call& call_;
  const kiln::TensorMap& a_;
  const kiln::TensorMap& w_;
  Stage* stages_;
  Pipeline<COUNT>& pipeline_;
  kiln::RingCursor<COUNT> state_;
};

// One warp. A step is one block of K, and leaves no time to work out addresses afresh.
template <int COUNT>
KILN_DEVICE void load_block_scales(const Call& call, const Job& job, Pipeline<COUNT>& pipeline,
                                   kiln::RingCursor<COUNT>& state) {
  const int lane = kiln::lane_index();
  const int rows = static_cast<int>(call.M - job.m);
  const float* a = a_block_scale(call, job.batch, job.m + lane, job.steps.first);
  const float* w = w_block_scale(call, job.batch, job.n + lane * kRowsAScale, job.steps.first);
#pragma unroll 1
  for (int step = job.steps.first; step < job.steps.end;
       ++step, state.advance(), a += call.a_scales_block, ++w) {
    BlockScales& scales = pipeline.scales[state.index];
    scales.used.await(state.phase ^ 1);
    const float* of_row = a;
#pragma unroll 4
    for (int first = 0; first < TILE_M; first += 32, of_row += 32 * call.a_scales_row) {
      if (first + lane < min(rows, TILE_M))
        kiln::copy_async<4>(kiln::shared_address(&scales.a[first + lane]), of_row);
    }
    if (lane < TILE_N / kRowsAScale) kiln::copy_async<4>(kiln::shared_address(&scales.w[lane]), w);
    pipeline.full(state).arrive_after_copies();
  }
}

// One warpgroup. With KEEPS_RANK it holds its group's rank in a register, and does not read a slow special
// one at each step.
template <int COUNT, bool KEEPS_RANK = false>
class Consumer {
 public:
  KILN_DEVICE Consumer(Stage* stages, Pipeline<COUNT>& pipeline)
      : first_row(Mma::index() * Accumulator::kRows), stages_(stages), pipeline_(pipeline) {}

  // Unless the sums are PROMOTED, which leaves a consumer no idle time, `meanwhile` is called with each
  // step's number while the tensor cores work on it.
  template <class Work>
  KILN_DEVICE void multiply(int steps, Accumulator& sums, Work meanwhile) {
    sums = {};
    if constexpr (PROMOTED)
      sum_outside_wgmma(steps, sums);
    else
      sum_inside_wgmma(steps, sums, meanwhile);
  }

  const int first_row;  // in the tile, along WGMMA's rows

 private:
  KILN_DEVICE auto rows(int slab = 0) const {
    if constexpr (TRANSPOSED)
      return kiln::rows_of(stages_[state_.index].w, first_row + slab * Slab::kRows);
    else
      return kiln::rows_of(stages_[state_.index].a, first_row + slab * Slab::kRows);
  }

  KILN_DEVICE auto columns() const {
    if constexpr (TRANSPOSED)
      return kiln::rows_of(stages_[state_.index].a);
    else
      return kiln::rows_of(stages_[state_.index].w);
  }

  KILN_DEVICE void release(u32 stage) const {
    pipeline_.template release<Group::kBlocks>(stage, KEEPS_RANK ? first_rank_ : Group::first_rank());
  }

  // A stage is released once the next one's instructions are queued, so the tensor cores never wait.
  template <class Work>
  KILN_DEVICE void sum_inside_wgmma(int steps, Accumulator& sums, Work meanwhile) {
    u32 previous = 0;
    Mma::fence(sums);
#pragma unroll 1
    for (int step = 0; step < steps; ++step, state_.advance()) {
      pipeline_.wait(state_);
      Mma::multiply_add(sums, rows(), columns());
      Mma::wait<1>();
      if (step > 0) release(previous);
      previous = state_.index;
      meanwhile(step);
    }
    Mma::wait();
    release(previous);
    Mma::fence(sums);
  }

  // The tensor cores keep too few bits of an 8-bit float's sum, so each step's is scaled and added in f32.
  // Meanwhile another warpgroup has them.
  KILN_DEVICE void sum_outside_wgmma(int steps, Accumulator& totals) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step, state_.advance()) {
      pipeline_.wait(state_);
#pragma unroll
      for (int slab = 0; slab < Accumulator::kSlabs; ++slab) {
        Slab sums;
        Mma::multiply(sums, rows(slab), columns());
        // The scales are read in the wait, unless they are so many that they would not fit in registers.
        float scales[Slab::kCount];
        if constexpr (!TRANSPOSED) read_scales(slab, scales);
        Mma::wait();
        if constexpr (TRANSPOSED) read_scales(slab, scales);
        if (slab == Accumulator::kSlabs - 1) release(state_.index);
        Mma::fence(sums);
#pragma unroll
        for (int i = 0; i < Slab::kCount; ++i) totals[slab * Slab::kCount + i] += scales[i] * sums[i];
      }
    }
  }

  KILN_DEVICE void read_scales(int slab, float (&of_sums)[Slab::kCount]) const {
    BlockScales& scales = pipeline_.scales[state_.index];
    const int top = first_row + slab * Slab::kRows;
#pragma unroll
    for (int i = 0; i < Slab::kCount; ++i) {
      if constexpr (!BLOCK_SCALED)
        of_sums[i] = 1.0f;
      else if constexpr (TRANSPOSED)
        of_sums[i] = scales.a[Slab::column(i)] * scales.w[top / kRowsAScale];
      else
        of_sums[i] = scales.a[top + Slab::row(i)] * scales.w[Mma::Layout::step(i) / kRowsAScale];
    }
    if (BLOCK_SCALED && slab == Accumulator::kSlabs - 1) scales.used.arrive();
  }

  Stage* stages_;
  Pipeline<COUNT>& pipeline_;
  u32 first_rank_ =
      KEEPS_RANK ? kiln::shuffle(Group::first_rank(), 0) : 0;  // the compiler cannot redo a shuffle
  kiln::RingCursor<COUNT> state_;
};
