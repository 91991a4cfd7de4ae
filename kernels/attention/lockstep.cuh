// Attention by a block that goes through its tiles in step. `Products` brings in the operands and multiplies
// them. The block's first wave also finds the jobs.
#pragma once

#include "queue.cuh"
#include "softmax.cuh"

// The type gives it the alignment of a tile.
extern __shared__ kiln::SharedTile<T, 8, 8> dynamic_shared[];

template <class Tiling, class Products>
KILN_DEVICE void attend(const Call& call, const Problem& problem, const Workspace& workspace, const Job& job,
                        typename Products::Memory& memory) {
  Softmax<Tiling> softmax(call, problem, job);
  const bool has_rows = kiln::uniform(Tiling::first_row() < job.part.rows.count);
  KeyTiles<Tiling::kKeys> tiles(call, job);
  Products products(problem, job, tiles, memory);
  typename Tiling::Sums sums = {};
#pragma unroll 1
  for (; !tiles.is_done(); tiles.advance()) {
    products.enter(tiles);
    if (has_rows) {
      typename Tiling::Scores scores;
      products.multiply_keys(scores);
      softmax.weigh(scores, tiles);
      softmax.rescale(sums);
      products.add_values(scores, sums);
    }
    products.leave();
  }
  if (has_rows) softmax.store(sums, workspace);
}

// With several TEAMS, each is one wave and does what a block would.
template <class Tiling, class Products, class Scheduler, int SHARED_BYTES, int TEAMS = 1>
KILN_DEVICE void run_in_lockstep(const Call& call, const Workspace& workspace) {
  struct Shared {
    typename Products::Memory operands;
    Scheduler scheduler;
  };
  static_assert(sizeof(Shared) <= SHARED_BYTES, "the config must allow for all of the shared memory");
  const int wave = kiln::uniform(kiln::wave_index());
  auto& shared = reinterpret_cast<Shared*>(dynamic_shared)[TEAMS > 1 ? wave : 0];
  const bool finds_jobs = Tiling::kThreads == kiln::kWaveSize || wave == 0;
  const auto sync = [] { TEAMS > 1 ? __syncwarp() : __syncthreads(); };
  const Problem problem = Problem::of(call);

  kiln::await_previous_kernel(call);
  typename Scheduler::Seen seen = {};
  if (finds_jobs) seen = shared.scheduler.start(problem, workspace);
  for (;; seen = {}) {  // The products need its registers.
    if (finds_jobs) shared.scheduler.advance(problem, workspace, seen);
    sync();
    if (!kiln::uniform(shared.scheduler.job().exists())) return;
    attend<Tiling, Products>(call, problem, workspace, shared.scheduler.job(), shared.operands);
    sync();
  }
}
