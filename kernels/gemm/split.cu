// y = a w^T on Hopper, for outputs with too few tiles to fill the GPU, such as those of decoding.
//
// Where the tile allows, the product is TRANSPOSED: w supplies WGMMA's 64 rows, and a its width, which can be
// as little as 8. A cluster has one tile, and each of its SPLITS blocks (or groups) sums a part of K. They
// leave their sums in their own shared memory, and then each adds up a share of the tile from all of them, in
// a fixed order. So there is no workspace, no atomic and no second launch.
#include "pipeline.cuh"

using Team = kiln::Team<(SPLITS * kGroup > 1)>;

constexpr int kRun = 8;  // sums that a thread adds up at a time

struct alignas(16) Run {
  Sum at[kRun];
};

struct Shared {
  union {
    Stage stages[STAGES];
    Sum sums[TILE_M][TILE_N + 4];  // the padding spreads a warp's stores over every bank
  };
  Controls controls;
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

KILN_DEVICE void put_down(const Consumer& consumer, const Consumer::Sums& sums, Shared& shared) {
#pragma unroll
  for (int slab = 0; slab < kSlabs; ++slab) {
#pragma unroll
    for (int i = 0; i < kSumsASlab; ++i) {
      const int row = consumer.first_row(slab) + wgmma::row(i);
      const int column = wgmma::column(i);
      (TRANSPOSED ? shared.sums[column][row] : shared.sums[row][column]) = sums[slab][i];
    }
  }
}

KILN_DEVICE void add_up(const Call& call, Origin origin, int split, Shared& shared) {
  constexpr int kRunsARow = TILE_N / kRun;
  const int runs = static_cast<int>(min(i64{TILE_M}, call.M - origin.m)) * kRunsARow;
#pragma unroll 1
  for (int run = split * THREADS + threadIdx.x; run < runs; run += SPLITS * THREADS) {
    const int row = run / kRunsARow;
    const int column = run % kRunsARow * kRun;
    Run total = {};
#pragma unroll
    for (int part = 0; part < SPLITS; ++part) {
      const Run sums =
          Team::in_member(part * kGroup + Member::rank(), reinterpret_cast<Run&>(shared.sums[row][column]));
#pragma unroll
      for (int i = 0; i < kRun; ++i) total.at[i] += sums.at[i];
    }
    float values[kRun];
    to_floats(total.at, values);
    store_outputs(call, origin.batch, origin.m + row, origin.n + column, values);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    gemm_split(const Call call, const __grid_constant__ kiln::TensorMap a,
               const __grid_constant__ kiln::TensorMap w) {
  extern __shared__ Shared dynamic_shared[];
  Shared& shared = *dynamic_shared;
  const int split = blockIdx.x / kGroup % SPLITS;
  const kiln::Tile tile =
      tiles_of<8, TILE_M * GROUP_M, TILE_N * GROUP_N>(call)[blockIdx.x / (kGroup * SPLITS)];
  const Job job{Member::origin(tile), STEPS * split / SPLITS, STEPS * (split + 1) / SPLITS};
  Producer producer(call, a, w, shared.stages, shared.controls);
  Consumer consumer(shared.stages, shared.controls);
  const bool is_consumer = threadIdx.x < kConsumerThreads;
  const bool is_producer = threadIdx.x == kConsumerThreads;

  if (is_producer) producer.prefetch(job);
  if (threadIdx.x == 0) shared.controls.init();
  kiln::Team<(kGroup > 1)>::publish_own();
  kiln::await_previous_kernel();

  Consumer::Sums sums;
  if (is_consumer) {
    consumer.multiply(job.end_step - job.first_step, sums, [](int) {});
  } else if (is_producer) {
    producer.load(job);
  } else if (BLOCK_SCALED && kiln::wave_index() == kConsumerThreads / 32 + 1) {
    Cursor cursor;
    load_block_scales(call, job, shared.controls, cursor);
  }
  __syncthreads();  // the sums take the stages' place
  if (is_consumer) put_down(consumer, sums, shared);
  Team::sync();
  add_up(call, job, split, shared);
  Team::leave();
}
