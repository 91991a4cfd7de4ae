// The entries from a floor up, gathered in no order, and then cut down to the best.
#pragma once

#include "floors.cuh"

namespace kiln::topk {

constexpr int kSortedEach = 4;  // entries that a thread sorts
constexpr int kSortedAtOnce = kSortedEach * THREADS;
constexpr int kListedEach = 2 * kSortedEach;
constexpr int kListCapacity = kListedEach * THREADS;

using Best = Entry[kSortedEach];

// In shared or global memory. The count goes on past the capacity.
struct List {
  // Adds the row's entries in `range`, with one atomic for each wave's batch.
  KILN_DEVICE void gather(const Row& row, Range<Entry> range) const {
    row.for_each_batch(range.low, [&](Row::Hits hits) {
      if (ballot(hits.bits != 0) == 0) return;
      row.for_each(hits, [&](Entry entry, int i) {
        if (entry < range.low || entry > range.high) hits.bits ^= 1u << i;
      });
      const u32 mine = __popc(hits.bits);
      const u32 through = wave_inclusive_sum(mine);
      const u32 before_wave = lane_index() == kWaveSize - 1 ? atomicAdd(count, through) : 0;
      const u32 end = shuffle(before_wave, kWaveSize - 1) + through;
      if (end > capacity) return;
      u32 next = end - mine;
      row.for_each(hits, [&](Entry entry, int) { entries[next++] = entry; });
    });
  }

  u32* count;
  Entry* entries;
  u32 capacity;
};

// A thread's part of a block's list, in which 0 is a gap.
using Listed = Entry[kListedEach];

// Leaves the largest `wanted` to `tolerated`.
KILN_DEVICE void drop_the_rest(Listed& listed, u32 wanted, u32 tolerated, Counts& counts) {
  const auto for_each = [&](Entry, auto visit) {
#pragma unroll
    for (const Entry entry : listed) visit(entry, 1u);
  };
  const Entry floor =
      select_cut<THREADS>(counts, block_span<THREADS>(listed), wanted, tolerated, for_each).key;
#pragma unroll
  for (int i = 0; i < kListedEach; ++i) listed[i] = listed[i] >= floor ? listed[i] : 0;
}

// Moves the entries, at most kSortedAtOnce, to the first threads by way of shared memory. Returns their
// number.
KILN_DEVICE u32 close_gaps(const Listed& listed, Entry* exchange, Best& best) {
  u32 count = 0;
#pragma unroll
  for (const Entry entry : listed) count += entry != 0 ? 1 : 0;
  const Prefix<u32> prefix = block_prefix_sum<THREADS>(count);
  Entry* next = exchange + prefix.before;
#pragma unroll
  for (const Entry entry : listed) {
    if (entry != 0) *next++ = entry;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSortedEach; ++i) {
    const u32 place = threadIdx.x * kSortedEach + i;
    best[i] = place < prefix.total ? exchange[place] : 0;
  }
  __syncthreads();
  return prefix.total;
}

}  // namespace kiln::topk
