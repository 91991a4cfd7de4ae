// Attention on WGMMA.
//
// A job is a tile of rows and a range of keys (schedule.cuh). Blocks stay on their multiprocessors and take
// job after job. A block's last warp finds the jobs, and the three before it load their tiles
// (loaders.cuh). The other warpgroups multiply (consumers.cuh). A batch that only decodes has a kernel with
// fewer rows (waves.cuh), except in MLA, where it has only a quicker schedule.
#include "consumers.cuh"
#include "loaders.cuh"
#include "merge.cuh"
#include "waves.cuh"

// It takes a job from the queue only when the loaders ask, since one that is taken early cannot go to an idle
// block.
template <class Scheduler>
KILN_DEVICE void find_jobs(const Problem& problem, const Workspace& workspace, Scheduler& scheduler,
                           Shared& shared) {
  auto seen = scheduler.start(problem, workspace);
  for (u32 number = 0;; ++number, seen = {}) {
    scheduler.advance(problem, workspace, seen);
    __syncwarp();
    shared.jobs.post(number, [&] { return scheduler.job(); });
    if (!scheduler.job().exists()) return;
    shared.job_wanted.await(number % 2);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_general(ATTENTION_PARAMETERS, bool only_decodes, const __grid_constant__ kiln::TensorMap keys,
                      const __grid_constant__ kiln::TensorMap values,
                      const __grid_constant__ kiln::TensorMap single_values) {
  auto& shared = *reinterpret_cast<Shared*>(dynamic_shared);
  if (threadIdx.x == 0) keys.prefetch(), values.prefetch(), shared.init();
  __syncthreads();
  kiln::await_previous_kernel();
  if (Mma::index() == General::kUnits) {
    kiln::wgmma::shrink_registers<PRODUCER_REGISTERS>();
    if (kiln::uniform(threadIdx.x) < General::kThreads + kLoaders)
      kiln::Conditional<BY_TMA, BoxLoader, GatheringLoader>(call, ATTENTION_WORKSPACE, shared)
          .run({keys, values, single_values});
    else if (!batch_invariant && !DECODES_IN_WAVES && only_decodes)
      find_jobs(Problem::of(call), ATTENTION_WORKSPACE, shared.runs, shared);
    else
      find_jobs(Problem::of(call), ATTENTION_WORKSPACE, shared.queue, shared);
  } else {
    kiln::wgmma::grow_registers<CONSUMER_REGISTERS>();
    kiln::Conditional<COLUMN_PARTS == 1, RowConsumer, ColumnConsumer<General>>(call, ATTENTION_WORKSPACE,
                                                                               shared)
        .run();
  }
}
