// For the kernels that go over the whole of a row, often more than once. Each block of a team has a share of
// it. A cluster's barriers empty the L1 cache, so its blocks keep their shares in shared memory.
#pragma once

#include "kiln/sweep.cuh"
#include "race.cuh"
#include "row_team.cuh"
#include "weights.cuh"

namespace kiln::sampling {

using Share = Sweep<T, THREADS, DEPTH, KEPT_BYTES>;

KILN_DEVICE Share share_of(const T* row, i64 size) {
  return Share(row, static_cast<int>(size), T(-infinity())).share(RowTeam::rank(), RowTeam::size());
}

KILN_DEVICE float largest_in(const Share::Batch& batch) {
  float largest = -infinity();
#pragma unroll
  for (int i = 0; i < Share::Batch::kSize; ++i) largest = fmaxf(largest, batch[i]);
  return largest;
}

struct Top {
  float value;
  int token;  // the first that has it, or -1 if the row has nothing to draw
};

// For every thread of the team.
KILN_DEVICE Top find_top(const Share& share) {
  float top = -infinity();
  Share::Batch holder = {};  // searched once, at the end
  share.for_each_batch([&](const Share::Batch& batch) {
    if (const float largest = largest_in(batch); largest > top) top = largest, holder = batch;
  });
  int token = -1;
#pragma unroll
  for (int i = Share::Batch::kSize - 1; i >= 0; --i) token = holder[i] == top ? holder.place(i) : token;
  const u64 best = team_reduce<RowTeam, THREADS>(race_entry(top, token), Max{}, 0ull);
  return {from_ordered_key(static_cast<u32>(best >> 32)), winner(best)};
}

}  // namespace kiln::sampling
