// y = a w^T on Hopper, for groups of rows that each have their own w.
//
// Blocks stay on the multiprocessors and take tile after tile. Their first warpgroups are consumers, and the
// last loads. The tile is usually TRANSPOSED, so that its rows of a are WGMMA's width. The consumers then
// choose that width for each tile, and spend no time on rows that a group does not have.
#include "group_loader.cuh"
#include "group_store.cuh"
#include "kiln/tile/job_ring.cuh"

struct Job : Position {
  KILN_DEVICE bool exists() const { return m < end; }
};

template <int COUNT>
struct SharedWith {
  Stage stages[COUNT];
  GroupStore::Buffers buffers[CONSUMERS];
  GroupStore::Memory stores[CONSUMERS];
  Pipeline<COUNT> pipeline;
  kiln::JobRing<Job, 4> jobs;  // The consumers have no registers to spare for finding them.
};

constexpr int kStages = most_stages<SharedWith>();
using Shared = SharedWith<kStages>;
static_assert(kStages >= 2, "one stage must load while another is multiplied");

// With ROWS x WIDTH of a consumer's sums. The others become zeros.
template <int ROWS, int WIDTH>
KILN_DEVICE void multiply(int steps, Consumer<kStages>& consumer, Accumulator& sums) {
  using Some = Mma::Accumulator<ROWS, WIDTH>;
  Some some;
  // WGMMA does not see what cp.async wrote until there has been a fence.
  const auto fence = [](Stage&, Factors&) {
    if constexpr (kGathers) kiln::fence_proxy_async();
  };
  consumer.multiply(steps, some, fence, [](int) {});
  sums = {};
#pragma unroll
  for (int i = 0; i < Some::kCount; ++i)
    sums[i / Some::kInASlab * Accumulator::kInASlab + i % Some::kInASlab] = some[i];
}

// With the fewest and narrowest instructions that have room for so many rows of a.
template <int ROOM = TILE_M>
KILN_DEVICE void multiply(int rows, int steps, Consumer<kStages>& consumer, Accumulator& sums) {
  // Only a kernel whose decoding competes with WGMMA gains from a width of 8.
  constexpr int kLess = ROOM == 16 && kIsPacked ? 8 : ROOM - HEIGHT_STEP;
  if constexpr (kLess > 0) {
    if (rows <= kLess) return multiply<kLess>(rows, steps, consumer, sums);
  }
  multiply<TRANSPOSED ? kHeight : ROOM / CONSUMERS, TRANSPOSED ? ROOM : kWidth>(steps, consumer, sums);
}

KILN_DEVICE void compute(const Call& call, Shared& shared) {
  Consumer consumer(shared.stages, shared.pipeline);
  kiln::await_previous_kernel();
  shared.jobs.for_each([&](const Job& job, u32) {
    Position at{kiln::uniform(job.batch), kiln::uniform(job.m), kiln::uniform(job.n), kiln::uniform(job.end)};
    const int rows = at.end - at.m;
    if constexpr (!TRANSPOSED) {
      const int each = kiln::cdiv(rows, HEIGHT_STEP) * HEIGHT_STEP / CONSUMERS;
      consumer.first_row = Mma::index() * each;
      at.end = min(at.end, at.m + consumer.first_row + each);
    }
    const GroupStore store(call, at, consumer.first_row, shared.stores[Mma::index()]);
    Accumulator sums;
    multiply(rows, steps_of(call), consumer, sums);
    store.store(sums, shared.buffers[Mma::index()]);
  });
}

KILN_DEVICE void load(const Call& call, const kiln::TensorMap& a, const kiln::TensorMap& w, Shared& shared) {
  GroupLoader loader(call, a, w, shared.stages, shared.pipeline);
  if (!loader.has_work()) return;
  u32 posted = 0;
  const auto post = [&](Position at) {
    if (loader.leads) shared.jobs.post(posted++, [&] { return Job{at}; });
  };
  for_each_tile<BAND, 1, HEIGHT_STEP>(call, [&](Position at) { post(at), loader.load(at); });
  post({});
  loader.finish();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    gemm_grouped(const __grid_constant__ Call call, const __grid_constant__ kiln::TensorMap a,
                 const __grid_constant__ kiln::TensorMap w) {
  extern __shared__ Shared dynamic_shared[];
  Shared& shared = *dynamic_shared;
  if (threadIdx.x == 0)
    a.prefetch(), w.prefetch(), shared.jobs.init(kConsumerThreads), shared.pipeline.init(kCopiers);
  __syncthreads();

  constexpr bool kSharesRegisters = CONSUMERS * BLOCKS_PER_SM > 1;
  if (Mma::index() == CONSUMERS) {
    if constexpr (kSharesRegisters) kiln::wgmma::shrink_registers<LOADER_REGISTERS>();
    load(call, a, w, shared);
  } else {
    if constexpr (kSharesRegisters) kiln::wgmma::grow_registers<CONSUMER_REGISTERS>();
    compute(call, shared);
  }
}
