// Puts a list in order of column with no comparisons. Each entry sets its column's bit, and its rank is the
// number of bits that are set before that.
#pragma once

#include "shortlist.cuh"

namespace kiln::topk {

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
