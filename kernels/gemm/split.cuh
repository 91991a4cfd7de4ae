// The Hopper kernels for outputs with too few tiles to fill the GPU, such as those of decoding.
//
// A cluster has one tile, and each of its SPLITS blocks (or groups) sums a part of K. They leave their sums
// in their own shared memory, and then each adds up a share of the tile from all of them, in a fixed order.
// So there is no workspace, no atomic and no second launch. split.cu and streaming.cu supply the consumers.
#pragma once

#include "normalizer.cuh"
#include "producer.cuh"
#include "run_holder.cuh"

using Team = kiln::Team<(SPLITS * Group::kBlocks > 1)>;

constexpr int kRun = 8;  // sums that a thread adds up at a time

struct alignas(16) HalfRun {
  Sum at[kRun / 2];
};

// A row has the first halves of its runs, and then the second. So each load of a warp takes whole sectors.
// The gap in the middle spreads a warp's stores over the banks.
KILN_DEVICE constexpr u32 place_of(u32 column) {
  return column / 4 % 2 * (TILE_N / 2 + 4) + column / kRun * 4 + column % 4;
}

struct Shared {
  union {
    Stage stages[STAGES];
    Sum sums[SLICES * TILE_M][TILE_N + 4];  // Consumers that have different slices of K each have rows here.
  };
  Pipeline<STAGES> pipeline;
  Normalizer::OfRows norms;
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// The same place in the shared memory of the block that had that part of K.
template <class Value>
KILN_DEVICE Value in_split(int split, Value& own) {
  return Team::in_member(split * Group::kBlocks + Group::rank(), own);
}

// Calls `visit(row, column)` for each of this thread's runs of the tile, if the block's first WORKERS
// share them.
template <int WORKERS, class Visit>
KILN_DEVICE void for_each_run(const Job& job, int own_split, Visit visit) {
  constexpr int kRunsARow = kTileColumns / kRun;
#pragma unroll 1
  for (u32 run = own_split * WORKERS + threadIdx.x; run < job.rows() * kRunsARow; run += SPLITS * WORKERS)
    visit(run / kRunsARow, run % kRunsARow * kRun);
}

// The epilogue would otherwise wait for memory with nothing else to do.
KILN_DEVICE void prefetch_for_epilogue(const Call& call, const Job& job, int own_split) {
  if (!RESIDUAL && !ScaleAndBias::are_needed(call)) return;
  for_each_run<kConsumerThreads>(job, own_split, [&](u32 row, u32 column) {
    const Position at = job.moved_within(call, row, column);
    if constexpr (RESIDUAL) {
      if (has_residual(call)) kiln::prefetch(residual_row(call, at) + at.n);
    }
    if (row == 0) ScaleAndBias::prefetch(call, at);
  });
}

KILN_DEVICE void add_up(const Call& call, const Job& origin, int own_split, Shared& shared) {
  for_each_run<THREADS>(origin, own_split, [&](u32 row, u32 column) {
    Sum totals[PARTS][kRun] = {};
    float squares = 0.0f;
#pragma unroll
    for (u32 turn = 0; turn < SPLITS; ++turn) {
      // Not all blocks may ask the same one at once, but equal rows of a must be added up in the same order.
      const int split = (column / (2 * kRun) + turn) % SPLITS;
      if constexpr (kScalesSums) squares += in_split(turn, shared.norms[row]);
#pragma unroll
      for (int half = 0; half < 2 * PARTS; ++half) {
        const int part = half / 2, first = half % 2 * 4;
        Sum& own = shared.sums[row][place_of(tile_row_of(part, column)) + place_of(first)];
        const HalfRun sums = in_split(split, reinterpret_cast<HalfRun&>(own));
#pragma unroll
        for (int i = 0; i < 4; ++i) totals[part][first + i] += sums.at[i];
      }
    }
    const float factor = kScalesSums ? inverse_rms(call, squares) : 1.0f;
    store_run<kRun>(call, origin.moved(row, column),
                    [&](int part, int i) { return static_cast<float>(totals[part][i]) * factor; });
  });
}

// By the whole block. The first slice gets the totals.
KILN_DEVICE void add_up_slices(const Job& job, Shared& shared) {
  constexpr int kAcross = (TILE_N + 4) / 4;
  __syncthreads();
#pragma unroll 1
  for (u32 i = threadIdx.x; i < job.rows() * kAcross; i += THREADS) {
    HalfRun* const first = reinterpret_cast<HalfRun*>(shared.sums) + i;
    HalfRun total = *first;
#pragma unroll
    for (int slice = 1; slice < SLICES; ++slice) {
      const HalfRun sums = first[slice * TILE_M * kAcross];
#pragma unroll
      for (int j = 0; j < 4; ++j) total.at[j] += sums.at[j];
    }
    *first = total;
  }
}

// Each consumer has a Summer. Its multiply() calls `notice(step)` at each of its steps, and its put_down()
// leaves its sums in shared memory. One in PHASES takes each stage.
template <class Summer, int PHASES = 1>
KILN_DEVICE void run_split(const Call& call, OperandMaps maps) {
  extern __shared__ Shared dynamic_shared[];
  Shared& shared = *dynamic_shared;
  const int split = blockIdx.x / Group::kBlocks % SPLITS;
  const kiln::Tile tile =
      scheduler_for<TILE_M * GROUP_M, TILE_N * GROUP_N, 8, Group::kBlocks * SPLITS>(call).first();
  const Job job = Job::of(call, tile, kiln::Steps{0, steps_of(call)}.split<SPLITS>(split));
  Producer producer(call, maps, shared.stages, shared.pipeline);
  Summer summer(shared);
  const int warp = kiln::uniform(kiln::wave_index());
  const bool is_consumer = warp < kOperands;

  if (warp == kOperands && kiln::is_elected()) producer.prefetch(job);
  if (threadIdx.x == 0) shared.pipeline.init(kHasFactors ? 32 : 0, kConsumerThreads / PHASES);
  clear_spare_rows(job, shared.stages);
  kiln::Team<(Group::kBlocks > 1)>::publish_own();
  if (warp == kOperands) producer.load_constant_weights(job);
  // The scales of packed weights are as constant as those are.
  const bool loads_early = kIsPacked && !NORMED && warp == kFactors && call.constant_w;
  if (!loads_early) kiln::await_previous_kernel_and_hold_next();

  if (is_consumer) {
    prefetch_for_epilogue(call, job, split);
    const int first_notice = max(job.steps.count() - int{STEPS_OF_NOTICE}, 0);
    summer.multiply(call, job, [&](int step) {
      if (step == first_notice) kiln::let_next_kernel_start();
    });
  } else if (warp == kOperands) {
    producer.load(job);
  } else if (kHasFactors && warp == kFactors) {
    kiln::RingCursor<STAGES> state;
    load_factors(call, job, shared.pipeline, state);
    if (loads_early) kiln::await_previous_kernel_and_hold_next();
  }
  __syncthreads();  // the sums take the stages' place
  if (is_consumer) summer.put_down();
  if constexpr (SLICES > 1) add_up_slices(job, shared);
  Team::sync();
  add_up(call, job, split, shared);
  Team::leave();
}
