// Two ways to put a list in order of column. A few entries are each compared with all the others. In a longer
// list each sets its column's bit, and its rank is the number of bits that are set before that.
#pragma once

#include "shortlist.cuh"

namespace kiln::topk {

// So many lanes compare each of a few entries with all the others.
constexpr int kCountingLanes = 4;
constexpr u32 kMostCounted = THREADS / kCountingLanes;

// Calls `visit(rank, entry)` for each of at most kMostCounted entries, which others have just written.
template <class Visit>
KILN_DEVICE void count_earlier_columns(const Entry* entries, u32 count, Visit visit) {
  __syncthreads();
  const u32 own = threadIdx.x / kCountingLanes;
  const Entry entry = own < count ? entries[own] : 0;
  u32 rank = 0;
#pragma unroll 4
  for (u32 other = threadIdx.x % kCountingLanes; own < count && other < count; other += kCountingLanes)
    rank += static_cast<u32>(entries[other]) > static_cast<u32>(entry) ? 1 : 0;
  rank = wave_reduce<kCountingLanes>(rank, Sum{});
  if (own < count && threadIdx.x % kCountingLanes == 0) visit(rank, entry);
}

// The bits take the list's place in shared memory.
KILN_DEVICE bool has_a_bit_for_each_column(const Row& row) { return row.size() <= 64 * kListCapacity; }

// Leaves the entries at the start of `entries`, which others may still be reading, as they may `counts`.
KILN_DEVICE void order_by_column(const Row& row, const Listed& listed, Entry* entries, Counts& counts) {
  static_assert(sizeof(u16) * kListCapacity <= sizeof(counts.bins));
  u64* const marks = entries;
  u16* const before = reinterpret_cast<u16*>(counts.bins);  // each word of marks
  const int each = cdiv(row.size(), 64 * THREADS), first = static_cast<int>(threadIdx.x) * each;
  __syncthreads();
  block_for_each<THREADS>(each * THREADS, [&](int word) { marks[word] = 0; });
  __syncthreads();
#pragma unroll
  for (const Entry entry : listed) {
    const u32 place = row.place_of(entry);
    if (entry != 0) atomicOr(reinterpret_cast<u32*>(marks) + place / 32, 1u << place % 32);
  }
  __syncthreads();

  u32 own[kListedEach];
  u32 sum = 0;
#pragma unroll
  for (int i = 0; i < kListedEach; ++i) own[i] = sum, sum += i < each ? __popcll(marks[first + i]) : 0;
  const u32 earlier = block_prefix_sum<THREADS>(sum).before;
#pragma unroll
  for (int i = 0; i < kListedEach; ++i) {
    if (i < each) before[first + i] = static_cast<u16>(earlier + own[i]);
  }
  __syncthreads();

  u32 ranks[kListedEach];
#pragma unroll
  for (int i = 0; i < kListedEach; ++i) {
    const u32 place = row.place_of(listed[i]);
    ranks[i] =
        listed[i] != 0 ? before[place / 64] + __popcll(marks[place / 64] & ((1ull << place % 64) - 1)) : 0;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kListedEach; ++i) {
    if (listed[i] != 0) entries[ranks[i]] = listed[i];
  }
  __syncthreads();
}

}  // namespace kiln::topk
