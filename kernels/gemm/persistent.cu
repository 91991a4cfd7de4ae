// y = a w^T on Hopper, for outputs with enough tiles to fill the GPU. docs/persistent-gemm.md walks through
// it.
//
// One block stays on each multiprocessor and takes tile after tile. Its first warpgroups are consumers, which
// share out the tile. Its last only loads, and runs ahead into the next tile while they
// finish this one: a warp each for the operands, the block scales, and the other scales and the bias.
#include "kiln/tile/tma_store.cuh"
#include "tile_holder.cuh"

template <int BYTES>
using StoreWith = kiln::TmaStore<O, Results, CHUNK, BYTES, TRANSPOSED>;

template <int COUNT, int STORE_BYTES>
struct SharedWith {
  Stage stages[COUNT];
  typename StoreWith<STORE_BYTES>::Memory stores[kConsumerThreads / 32];
  StagedScales scales;
  Pipeline<COUNT> pipeline;
};

template <int COUNT>
using WithSmallStores = SharedWith<COUNT, 2048>;

// Stages come first. What they leave doubles the stores' buffers, if it can.
constexpr int kStages = most_stages<WithSmallStores>();
constexpr int kStoreBytes = sizeof(SharedWith<kStages, 4096>) <= SHARED_BYTES ? 4096 : 2048;
using Shared = SharedWith<kStages, kStoreBytes>;
using Store = StoreWith<kStoreBytes>;
using Residual = StagedResidual<kStages>;
static_assert(kStages >= 3, "with fewer stages the tensor cores would wait for every load");

class Jobs {
 public:
  KILN_DEVICE explicit Jobs(const Call& call)
      : call_(call), tiles_(scheduler_for<TILE_M * GROUP_M, TILE_N * GROUP_N, kBand, Group::kBlocks>(call)) {}

  KILN_DEVICE Job first() const { return Job::of(call_, tiles_.first(), {0, STEPS}); }

  // With how many came before.
  template <class Work>
  KILN_DEVICE void for_each(Work work) const {
    u32 number = 0;
    tiles_.for_each([&](kiln::Tile tile) { work(Job::of(call_, tile, {0, STEPS}), number++); });
  }

 private:
  static constexpr u32 kBand = kiln::cdiv(BAND, GROUP_M);  // in groups

  const Call& call_;
  kiln::BandedScheduler<kBand, Group::kBlocks> tiles_;
};

KILN_DEVICE void load(const Call& call, const Jobs& jobs, const kiln::TensorMap& residual,
                      Producer<kStages>& producer, Shared& shared) {
  const int warp = kiln::uniform(kiln::wave_index());
  if (warp == kOperands) {
    jobs.for_each(
        [&](const Job& job, u32) { producer.load(job), Residual::load(call, residual, job, producer); });
    if constexpr (Group::kBlocks > 1) producer.drain();
  } else if (warp == kFactors && kHasFactors) {
    kiln::RingCursor<kStages> state;
    jobs.for_each(
        [&](const Job& job, u32) { load_factors(call, job, shared.pipeline, state, Residual::kStages); });
    kiln::commit_copies(), kiln::await_copies<0>();
  } else if (warp == kScaleAndBias && ScaleAndBias::are_needed(call)) {
    jobs.for_each([&](const Job& job, u32 number) { shared.scales.fetch(call, job, number); });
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
    consumer.multiply(
        STEPS, sums, [](Stage&, Factors&) {},
        [&](int step) {
          if (STORES_LATE && number > 0 && step * kChunksAStep < Store::kChunks)
            store.send(step * kChunksAStep, (step + 1) * kChunksAStep);
        });
    const bool has_scales = ScaleAndBias::are_needed(call);
    if (has_scales) shared.scales.await(number);
    consumer.with_further_stages<Residual::kStages>([&](u32 first_stage) {
      const u32 first = consumer.first_row / (TRANSPOSED ? PARTS : 1);
      const TileHolder<kStages> holder{
          call, job, static_cast<int>(first), shared.scales, {shared.stages, first_stage}};
      const auto outputs =
          outputs_of(call, holder, [&](int part, int i) { return sums[index_of_sum(part, i)]; });
      store.hold({job.batch, job.m + (TRANSPOSED ? 0 : first), job.n + (TRANSPOSED ? first : 0)},
                 outputs.parts[0]);
    });
    if (has_scales) shared.scales.release();
    if constexpr (!STORES_LATE) store.send();
  });
  if constexpr (STORES_LATE) store.send();
  store.flush();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm_persistent(const __grid_constant__ Call call, const __grid_constant__ kiln::TensorMap a,
                    const __grid_constant__ kiln::TensorMap last_of_a,
                    const __grid_constant__ kiln::TensorMap w, const __grid_constant__ kiln::TensorMap y,
                    const __grid_constant__ kiln::TensorMap residual) {
  extern __shared__ Shared dynamic_shared[];
  Shared& shared = *dynamic_shared;
  const Jobs jobs(call);
  Producer producer(call, {a, last_of_a, w}, shared.stages, shared.pipeline);

  const int warp = kiln::uniform(kiln::wave_index());
  if (warp == kOperands && kiln::is_elected()) producer.prefetch(jobs.first());
  if (threadIdx.x == 0) y.prefetch(), shared.scales.init(), shared.pipeline.init();
  clear_spare_rows(jobs.first(), shared.stages);
  kiln::Team<(Group::kBlocks > 1)>::publish_own();
  if (warp == kOperands) producer.load_constant_weights(jobs.first());
  kiln::await_previous_kernel();

  if (warp >= kOperands) {
    if constexpr (CONSUMERS > 1) kiln::wgmma::shrink_registers<LOADER_REGISTERS>();
    load(call, jobs, residual, producer, shared);
  } else {
    if constexpr (CONSUMERS > 1) kiln::wgmma::grow_registers<CONSUMER_REGISTERS>();
    compute(call, jobs, y, shared);
  }
}
