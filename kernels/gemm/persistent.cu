// y = a w^T on Hopper, for outputs with enough tiles to fill the GPU. docs/persistent-gemm.md walks through
// it.
//
// One block stays on each multiprocessor and takes tile after tile. Its first warpgroups are consumers, each
// with TILE_M / CONSUMERS rows of the tile. Its last only loads, and runs ahead into the next tile while they
// finish this one: a warp each for the operands, the block scales, and the other scales and the bias.
#include "epilogue.cuh"

constexpr u32 kBand = kiln::cdiv(BAND, GROUP_M);  // in groups

enum Loader { kOperands = kConsumerThreads / 32, kBlockScales, kFactors };

struct Shared {
  Stage stages[STAGES];
  Outbox::Memory outboxes[kConsumerThreads / 32];
  Factors factors;
  Controls controls;
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

class Jobs {
 public:
  KILN_DEVICE explicit Jobs(const Call& call)
      : tiles_(tiles_of<kBand, TILE_M * GROUP_M, TILE_N * GROUP_N>(call)) {}

  KILN_DEVICE Job first() const { return job_for(tiles_[blockIdx.x / kGroup]); }

  // With how many came before.
  template <class Work>
  KILN_DEVICE void for_each(Work work) const {
    u32 number = 0;
    tiles_.for_each(blockIdx.x / kGroup, gridDim.x / kGroup,
                    [&](kiln::Tile tile) { work(job_for(tile), number++); });
  }

 private:
  static KILN_DEVICE Job job_for(kiln::Tile tile) { return {Member::origin(tile), 0, STEPS}; }

  kiln::TileOrder<kBand> tiles_;
};

KILN_DEVICE void load(const Call& call, const Jobs& jobs, Producer& producer, Shared& shared) {
  if (threadIdx.x == 32 * kOperands) {
    jobs.for_each([&](const Job& job, u32) { producer.load(job); });
    if constexpr (kGroup > 1) producer.drain();
  } else if (kiln::wave_index() == kBlockScales && BLOCK_SCALED) {
    Cursor cursor;
    jobs.for_each([&](const Job& job, u32) { load_block_scales(call, job, shared.controls, cursor); });
    kiln::commit_copies(), kiln::await_copies<0>();
  } else if (kiln::wave_index() == kFactors && Factors::are_needed(call)) {
    jobs.for_each([&](const Job& job, u32 number) { shared.factors.fetch(call, job, number); });
  }
}

KILN_DEVICE void compute(const Call& call, const Jobs& jobs, const kiln::TensorMap& y, Shared& shared) {
  Consumer consumer(shared.stages, shared.controls);
  Outbox outbox(y, shared.outboxes[kiln::wave_index()]);
  jobs.for_each([&](const Job& job, u32 number) {
    Consumer::Sums sums;
    consumer.multiply(STEPS, sums, [&](int step) {
      if (STORES_LATE && number > 0) outbox.send_during(step);
    });
    Values values;
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) to_floats(sums[slab], values[slab]);
    if (Factors::are_needed(call)) shared.factors.apply(consumer, values, number);
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) activate(call, values[slab]);
    outbox.hold({job.batch, job.m + consumer.first_row(0), job.n}, values);
    if constexpr (!STORES_LATE) outbox.send();
  });
  if constexpr (STORES_LATE) outbox.send();
  outbox.flush();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm_persistent(const Call call, const __grid_constant__ kiln::TensorMap a,
                    const __grid_constant__ kiln::TensorMap w, const __grid_constant__ kiln::TensorMap y) {
  extern __shared__ Shared dynamic_shared[];
  Shared& shared = *dynamic_shared;
  const Jobs jobs(call);
  Producer producer(call, a, w, shared.stages, shared.controls);

  if (threadIdx.x == 32 * kOperands) producer.prefetch(jobs.first());
  if (threadIdx.x == 0) y.prefetch(), shared.factors.init(), shared.controls.init();
  kiln::Team<(kGroup > 1)>::publish_own();
  kiln::await_previous_kernel();

  // Three warpgroups start with 168 registers a thread.
  if (threadIdx.x >= kConsumerThreads) {
    if constexpr (CONSUMERS > 1) wgmma::shrink_registers<40>();
    load(call, jobs, producer, shared);
  } else {
    if constexpr (CONSUMERS > 1) wgmma::grow_registers<232>();
    compute(call, jobs, y, shared);
  }
}
