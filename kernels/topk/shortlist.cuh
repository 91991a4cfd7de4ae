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

// Leaves the largest `wanted` to `tolerated` of a block's listed entries, among which 0 is a gap, and returns
// their number.
KILN_DEVICE u32 shorten(Entry* listed, u32 count, u32 wanted, u32 tolerated, Counts& counts) {
  Entry mine[kListedEach];
  Range<Entry> own{kGreatestEntry, 0};
#pragma unroll
  for (int i = 0; i < kListedEach; ++i) {
    mine[i] = i * THREADS + threadIdx.x < count ? listed[i * THREADS + threadIdx.x] : 0;
    if (mine[i] != 0) own = {min(own.low, mine[i]), max(own.high, mine[i])};
  }
  const Cut<u32, Entry> cut =
      select_cut<THREADS>(counts, block_span<THREADS>(own), wanted, tolerated, [&](Entry, auto visit) {
#pragma unroll
        for (const Entry entry : mine) visit(entry, 1u);
      });
  u32 kept = 0;
#pragma unroll
  for (const Entry entry : mine) kept += entry >= cut.key ? 1 : 0;
  Entry* next = listed + block_prefix_sum<THREADS>(kept).before;
#pragma unroll
  for (const Entry entry : mine) {
    if (entry >= cut.key) *next++ = entry;
  }
  __syncthreads();
  return cut.weight;
}

}  // namespace kiln::topk
