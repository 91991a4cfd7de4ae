// From a list of a row's best entries, or from nothing, to the output. Every thread of a block makes every
// call.
#pragma once

#include "kiln/sort.cuh"
#include "shortlist.cuh"

namespace kiln::topk {

using Sorter = BlockSort<THREADS, kSortedEach, Entry>;

constexpr int kFewToSort = 128;  // quicker than to shorten

struct Scratch {
  alignas(16) Entry entries[SORTS_ROW ? kSortedAtOnce : kListCapacity];
  u32 count;
  Counts counts;

  KILN_DEVICE List list() { return {&count, entries, kListCapacity}; }
};

// How an attempt at listing came out.
struct Listing {
  Entry floor = kLeastEntry;
  u32 count = 0;
  bool fits = false;
};

// A row that is not is listed whole.
KILN_DEVICE bool is_long(const Row& row) { return row.size() > kListCapacity; }

KILN_DEVICE int sort_size(u32 count) { return next_pow2(max(static_cast<int>(count), kSortedEach)); }

KILN_DEVICE void keep_best_while_sorting(const Row& row, Entry ceiling, Scratch& scratch, Best& best) {
  const Sorter sorter(scratch.entries);
#pragma unroll 1
  for (int first = 0; first < row.size(); first += kSortedAtOnce) {
    Best piece;
#pragma unroll
    for (int i = 0; i < kSortedEach; ++i) {
      const Entry entry = row.entry_at(first + i * THREADS + threadIdx.x);
      piece[i] = entry <= ceiling ? entry : 0;
    }
    sorter.sort(piece, kSortedAtOnce, false);
    sorter.keep_larger(best, piece, kSortedAtOnce);
  }
}

// Gives the first threads the largest `wanted` up to the ceiling, and with `tolerated` a few more. Returns
// how many.
KILN_DEVICE u32 take_from_list(const Row& row, Entry ceiling, Listing listing, u32 wanted, u32 tolerated,
                               Scratch& scratch, Best& best) {
  if (!is_long(row)) {
    Entry mine[kListedEach];
#pragma unroll
    for (int i = 0; i < kListedEach; ++i) mine[i] = row.entry_at(i * THREADS + threadIdx.x);
#pragma unroll
    for (int i = 0; i < kListedEach; ++i)
      scratch.entries[i * THREADS + threadIdx.x] = mine[i] <= ceiling ? mine[i] : 0;
    __syncthreads();
    listing.count = row.size();
  } else if (listing.count < wanted || !listing.fits) {
    const Entry lowest = listing.count < wanted ? kLeastEntry : listing.floor;
    listing.floor = select_floor(row, {lowest, ceiling}, wanted, kListCapacity, scratch.counts);
    if (threadIdx.x == 0) scratch.count = 0;
    __syncthreads();
    scratch.list().gather(row, {listing.floor, ceiling});
    __syncthreads();
    listing.count = scratch.count;
  }
  if (listing.count > tolerated)
    listing.count = shorten(scratch.entries, listing.count, wanted, tolerated, scratch.counts);
#pragma unroll
  for (int i = 0; i < kSortedEach; ++i) {
    const u32 place = threadIdx.x * kSortedEach + i;
    best[i] = place < listing.count ? scratch.entries[place] : 0;
  }
  __syncthreads();
  return listing.count;
}

// For more than a block can sort.
KILN_DEVICE void write_in_column_order(const Row& row, Entry floor) {
  int written = 0;
#pragma unroll 1
  for (int first = 0; first < row.size(); first += kSortedAtOnce) {
    Best mine;
    u32 kept = 0;
#pragma unroll
    for (int i = 0; i < kSortedEach; ++i) {
      mine[i] = row.entry_at(first + threadIdx.x * kSortedEach + i);
      kept += mine[i] >= floor ? 1 : 0;
    }
    const Prefix<u32> prefix = block_prefix_sum<THREADS>(kept);
    int rank = written + static_cast<int>(prefix.before);
#pragma unroll
    for (const Entry entry : mine) {
      if (entry >= floor) row.write(rank++, entry);
    }
    written += static_cast<int>(prefix.total);
  }
}

// With its halves swapped, an entry sorts by column.
KILN_DEVICE void swap_halves(Best& best) {
#pragma unroll
  for (Entry& entry : best) entry = entry << 32 | entry >> 32;
}

// Writes one slice of the ranks. Only the first may have a listing.
KILN_DEVICE void finish(const Call& call, const Row& row, int slice, Listing listing, Scratch& scratch) {
  const int found = min(call.k, row.size());
  const int first_rank = slice * kSortedAtOnce;
  const int ranks = min(call.k - first_rank, kSortedAtOnce);
  const u32 wanted = max(min(found - first_rank, ranks), 0);
  block_for_each<THREADS>(ranks - wanted, [&](int i) { row.write(first_rank + wanted + i, 0); });
  const bool goes_by_column = !call.sorted && found > kSortedAtOnce;
  if (wanted == 0 || (goes_by_column && slice > 0)) return;

  Entry ceiling = kGreatestEntry;
  if (const u32 above = goes_by_column ? found : first_rank; above > 0) {
    const Entry floor = select_floor(row, {kLeastEntry, kGreatestEntry}, above, above, scratch.counts);
    if (goes_by_column) return write_in_column_order(row, floor);
    ceiling = floor - 1;
  }

  Best best = {};
  u32 count = wanted;
  if constexpr (SORTS_ROW) {
    keep_best_while_sorting(row, ceiling, scratch, best);
#pragma unroll
    for (int i = 0; i < kSortedEach; ++i) best[i] = threadIdx.x * kSortedEach + i < wanted ? best[i] : 0;
  } else {
    const u32 tolerated = call.sorted ? max(sort_size(wanted), kFewToSort) : wanted;
    count = take_from_list(row, ceiling, listing, wanted, tolerated, scratch, best);
  }
  if (!call.sorted) swap_halves(best);
  if (!call.sorted || !SORTS_ROW) Sorter(scratch.entries).sort(best, sort_size(count));
  if (!call.sorted) swap_halves(best);
#pragma unroll
  for (int i = 0; i < kSortedEach; ++i) {
    if (const u32 place = threadIdx.x * kSortedEach + i; place < wanted)
      row.write(first_rank + place, best[i]);
  }
}

KILN_DEVICE Entry first_floor(const Call& call, const Row& row, Counts& counts) {
  return guess_floor(row, min(call.k, kSortedAtOnce), counts);
}

}  // namespace kiln::topk
