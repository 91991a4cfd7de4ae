// y = a w^T on Hopper, for outputs with enough tiles to fill the GPU. docs/persistent-gemm.md walks through
// it.
//
// One block stays on each multiprocessor and takes tile after tile. Its first warpgroups are consumers, each
// with TILE_M / CONSUMERS rows of the tile. Its last only loads, and runs ahead into the next tile while they
// finish this one: a warp each for the operands, the block scales, and the other scales and the bias.
#include "epilogue.cuh"
#include "kiln/tile/tma_store.cuh"

enum LoadingWarp { kOperands = kConsumerThreads / 32, kBlockScales, kScaleAndBias };

template <int BYTES>
using StoreWith = kiln::TmaStore<O, Results, CHUNK, BYTES>;

template <int COUNT, int STORE_BYTES>
struct SharedWith {
  Stage stages[COUNT];
  typename StoreWith<STORE_BYTES>::Memory stores[kConsumerThreads / 32];
  ScaleAndBias scale_and_bias;
  Pipeline<COUNT> pipeline;
};

// Stages come first, as far as more of them help. What they leave doubles the stores' buffers, if it can.
template <int COUNT = 16>
constexpr int stages_that_fit() {
  if constexpr (sizeof(SharedWith<COUNT, 2048>) <= SHARED_BYTES)
    return COUNT;
  else
    return stages_that_fit<COUNT - 1>();
}

constexpr int kStages = stages_that_fit();
constexpr int kStoreBytes = sizeof(SharedWith<kStages, 4096>) <= SHARED_BYTES ? 4096 : 2048;
using Shared = SharedWith<kStages, kStoreBytes>;
using Store = StoreWith<kStoreBytes>;
static_assert(kStages >= 3, "with fewer stages the tensor cores would wait for every load");

class Jobs {
 public:
  KILN_DEVICE explicit Jobs(const Call& call)
      : tiles_(scheduler_for<TILE_M * GROUP_M, TILE_N * GROUP_N, kBand, Group::kBlocks>(call)) {}

  KILN_DEVICE Job first() const { return Job::of(tiles_.first(), {0, STEPS}); }

  // With how many came before.
  template <class Work>
  KILN_DEVICE void for_each(Work work) const {
    u32 number = 0;
    tiles_.for_each([&](kiln::Tile tile) { work(Job::of(tile, {0, STEPS}), number++); });
  }

 private:
  static constexpr u32 kBand = kiln::cdiv(BAND, GROUP_M);  // in groups

  kiln::BandedScheduler<kBand, Group::kBlocks> tiles_;
};

KILN_DEVICE void load(const Call& call, const Jobs& jobs, Producer<kStages>& producer, Shared& shared) {
  if (threadIdx.x == 32 * kOperands) {
    jobs.for_each([&](const Job& job, u32) { producer.load(job); });
    if constexpr (Group::kBlocks > 1) producer.drain();
  } else if (kiln::wave_index() == kBlockScales && BLOCK_SCALED) {
    kiln::RingCursor<kStages> state;
    jobs.for_each([&](const Job& job, u32) { load_block_scales(call, job, shared.pipeline, state); });
    kiln::commit_copies(), kiln::await_copies<0>();
  } else if (kiln::wave_index() == kScaleAndBias && ScaleAndBias::are_needed(call)) {
    jobs.for_each([&](const Job& job, u32 number) { shared.scale_and_bias.fetch(call, job, number); });
  }
}

// With STORES_LATE, a tile's outputs leave during the first steps of the next.
KILN_DEVICE void compute(const Call& call, const Jobs& jobs, const kiln::TensorMap& y, Shared& shared) {
  constexpr int kChunksAStep = kiln::cdiv(Store::kChunks, int{STEPS});
  constexpr bool kTakeTurns = PROMOTED && CONSUMERS > 1;  // so a delay in one holds up the other
  Consumer<kStages, (kTakeTurns && Group::kBlocks > 1)> consumer(shared.stages, shared.pipeline);
  Store store(y, shared.stores[kiln::wave_index()]);
  jobs.for_each([&](const Job& job, u32 number) {
    Accumulator sums;
    consumer.multiply(STEPS, sums, [&](int step) {
      if (STORES_LATE && number > 0 && step * kChunksAStep < Store::kChunks)
        store.send(step * kChunksAStep, (step + 1) * kChunksAStep);
    });
    Results results;
    to_floats(sums.values, results.values);
    if (ScaleAndBias::are_needed(call)) shared.scale_and_bias.apply(consumer.first_row, results, number);
    activate(call, results.values);
    store.hold({job.batch, job.m + consumer.first_row, job.n}, results);
    if constexpr (!STORES_LATE) store.send();
  });
  if constexpr (STORES_LATE) store.send();
  store.flush();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm_persistent(const Call call, const __grid_constant__ kiln::TensorMap a,
                    const __grid_constant__ kiln::TensorMap w, const __grid_constant__ kiln::TensorMap y) {
  extern __shared__ Shared dynamic_shared[];
  Shared& shared = *dynamic_shared;
  const Jobs jobs(call);
  Producer producer(call, a, w, shared.stages, shared.pipeline);

  if (threadIdx.x == 32 * kOperands) producer.prefetch(jobs.first());
  if (threadIdx.x == 0) y.prefetch(), shared.scale_and_bias.init(), shared.pipeline.init();
  kiln::Team<(Group::kBlocks > 1)>::publish_own();
  kiln::await_previous_kernel();

  // Three warpgroups start with 168 registers a thread.
  if (threadIdx.x >= kConsumerThreads) {
    if constexpr (CONSUMERS > 1) kiln::wgmma::shrink_registers<40>();
    load(call, jobs, producer, shared);
  } else {
    if constexpr (CONSUMERS > 1) kiln::wgmma::grow_registers<232>();
    compute(call, jobs, y, shared);
  }
}
