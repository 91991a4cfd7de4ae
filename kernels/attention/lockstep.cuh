// Attention by a block that goes through its tiles in step. `Products` brings in the operands and multiplies
// them. The block's first wave also finds the jobs.
#pragma once

#include "softmax.cuh"

// The type gives it the alignment of a tile.
extern __shared__ kiln::SharedTile<T, 8, 8> dynamic_shared[];

template <class Tiling, class Products>
KILN_DEVICE void attend(const Call& call, const Problem& problem, const Workspace& workspace, const Job& job,
                        typename Products::Memory& memory) {
  Softmax<Tiling> softmax(call, problem, job);
  const bool has_rows = Tiling::first_row() < job.part.rows.count;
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

template <class Tiling, class Products, bool QUEUED, int SHARED_BYTES>
KILN_DEVICE void run_in_lockstep(const Call& call, const Workspace& workspace) {
  struct Shared {
    typename Products::Memory operands;
    Scheduler<Tiling::kRows, Tiling::kKeys, QUEUED> scheduler;
  };
  static_assert(sizeof(Shared) <= SHARED_BYTES, "the config must allow for all of the shared memory");
  auto& shared = *reinterpret_cast<Shared*>(dynamic_shared);
  const Problem problem = Problem::of(call);

  kiln::await_previous_kernel(call);
  if (kiln::wave_index() == 0) shared.scheduler.start(problem, workspace);
  while (true) {
    if (kiln::wave_index() == 0) shared.scheduler.advance(problem, workspace);
    __syncthreads();
    if (!shared.scheduler.job().exists()) return;
    attend<Tiling, Products>(call, problem, workspace, shared.scheduler.job(), shared.operands);
    __syncthreads();
  }
}
