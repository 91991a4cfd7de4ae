// y = a w^T on Hopper, for outputs with too few tiles to fill the GPU, such as those of decoding.
//
// Where the tile allows, the product is TRANSPOSED: w supplies WGMMA's 64 rows, and a its width, which can be
// as little as 8. A cluster has one tile, and each of its SPLITS blocks (or groups) sums a part of K. They
// leave their sums in their own shared memory, and then each adds up a share of the tile from all of them, in
// a fixed order. So there is no workspace, no atomic and no second launch.
#include "mainloop.cuh"
#include "normalizer.cuh"
#include "run_holder.cuh"

using Team = kiln::Team<(SPLITS * Group::kBlocks > 1)>;

constexpr int kRun = 8;  // sums that a thread adds up at a time

struct alignas(16) Run {
  Sum at[kRun];
};

struct Shared {
  union {
    Stage stages[STAGES];
    Sum sums[TILE_M][TILE_N + 4];  // the padding spreads a warp's stores over every bank
  };
  Pipeline<STAGES> pipeline;
  Normalizer::OfRows norms;
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

KILN_DEVICE void put_down(int first_row, const Accumulator& sums, Shared& shared) {
#pragma unroll
  for (int i = 0; i < Accumulator::kCount; ++i) {
    const int row = first_row + Accumulator::row(i), column = Accumulator::column(i);
    (TRANSPOSED ? shared.sums[column][row] : shared.sums[row][column]) = sums[i];
  }
}

// The same place in the shared memory of the block that had that part of K.
template <class Value>
KILN_DEVICE Value in_split(int split, Value& own) {
  return Team::in_member(split * Group::kBlocks + Group::rank(), own);
}

KILN_DEVICE void add_up(const Call& call, Position origin, int own_split, Shared& shared) {
  constexpr int kRunsARow = kTileColumns / kRun;
  const int runs = static_cast<int>(min(i64{TILE_M}, call.M - origin.m)) * kRunsARow;
#pragma unroll 1
  for (int run = own_split * THREADS + threadIdx.x; run < runs; run += SPLITS * THREADS) {
    const u32 row = run / kRunsARow, column = run % kRunsARow * kRun;
    Run totals[PARTS] = {};
    float squares = 0.0f;
#pragma unroll
    for (int split = 0; split < SPLITS; ++split) {
      if constexpr (kScalesSums) squares += in_split(split, shared.norms[row]);
#pragma unroll
      for (int part = 0; part < PARTS; ++part) {
        const Run sums = in_split(split, reinterpret_cast<Run&>(shared.sums[row][tile_row_of(part, column)]));
#pragma unroll
        for (int i = 0; i < kRun; ++i) totals[part].at[i] += sums.at[i];
      }
    }
    const float factor = kScalesSums ? inverse_rms(call, squares) : 1.0f;
    store_run<kRun>(call, {origin.batch, origin.m + row, origin.n + column},
                    [&](int part, int i) { return static_cast<float>(totals[part].at[i]) * factor; });
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    gemm_split(const __grid_constant__ Call call, const __grid_constant__ kiln::TensorMap a,
               const __grid_constant__ kiln::TensorMap w) {
  extern __shared__ Shared dynamic_shared[];
  Shared& shared = *dynamic_shared;
  const int split = blockIdx.x / Group::kBlocks % SPLITS;
  const kiln::Tile tile =
      scheduler_for<TILE_M * GROUP_M, TILE_N * GROUP_N, 8, Group::kBlocks * SPLITS>(call).first();
  const Job job = Job::of(tile, kiln::Steps{0, STEPS}.split<SPLITS>(split));
  Producer producer(call, a, w, shared.stages, shared.pipeline);
  Consumer consumer(shared.stages, shared.pipeline);
  const bool is_consumer = threadIdx.x < kConsumerThreads;
  const bool is_producer = threadIdx.x == kConsumerThreads;

  if (is_producer) producer.prefetch(job);
  if (threadIdx.x == 0) shared.pipeline.init();
  kiln::Team<(Group::kBlocks > 1)>::publish_own();
  if (is_producer) producer.load_constant_weights(job);
  kiln::await_previous_kernel();

  Accumulator sums;
  if (is_consumer) {
    Normalizer normalizer(call, job, shared.norms);
    const auto normalize = [&](Stage& stage, const Factors& factors) { normalizer.apply(stage, factors); };
    consumer.multiply(job.steps.count(), sums, normalize, [](int) {});
    normalizer.finish();
  } else if (is_producer) {
    producer.load(job);
  } else if (kHasFactors && kiln::wave_index() == kConsumerThreads / 32 + 1) {
    kiln::RingCursor<STAGES> state;
    load_factors(call, job, shared.pipeline, state);
  }
  __syncthreads();  // the sums take the stages' place
  if (is_consumer) put_down(consumer.first_row, sums, shared);
  Team::sync();
  add_up(call, job, split, shared);
  Team::leave();
}
