// From a list of a row's best entries, or from nothing, to the output. Every thread of a block makes every
// call.
#pragma once

#include "columns.cuh"
#include "kiln/rank.cuh"
#include "kiln/sort.cuh"

namespace kiln::topk {

using Sorter = BlockSort<THREADS, kSortedEach, Entry>;

struct Scratch {
  alignas(16) Entry entries[SORTS_ROW ? kSortedAtOnce : kListCapacity];
  Entry held[kMostCounted];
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

// With its halves swapped, an entry sorts by column.
KILN_DEVICE Entry swapped(Entry entry) { return entry << 32 | entry >> 32; }

// Some consecutive ranks of a row's output.
struct Slice {
  KILN_DEVICE void write(u32 rank, Entry entry) const {
    if (held != nullptr)
      held[rank] = entry;
    else
      row.write(first_rank + rank, sorted ? entry : swapped(entry));
  }

  KILN_DEVICE void write(const Best& best) const {
#pragma unroll
    for (int i = 0; i < kSortedEach; ++i) {
      if (const u32 rank = threadIdx.x * kSortedEach + i; rank < size) write(rank, best[i]);
    }
  }

  const Row& row;
  Entry ceiling;  // larger entries have earlier ranks
  int first_rank;
  u32 size;
  bool sorted;
  Entry* held;  // if set, it takes the entries in place of the output
};

KILN_DEVICE void fill_by_sorting(const Slice& slice, Scratch& scratch) {
  const Sorter sorter(scratch.entries);
  Best best = {};
#pragma unroll 1
  for (int first = 0; first < slice.row.size(); first += kSortedAtOnce) {
    Best piece;
#pragma unroll
    for (int i = 0; i < kSortedEach; ++i) {
      const Entry entry = slice.row.entry_at(first + i * THREADS + threadIdx.x);
      piece[i] = entry <= slice.ceiling ? entry : 0;
    }
    sorter.sort(piece, kSortedAtOnce, first == 0);
#pragma unroll
    for (int i = 0; i < kSortedEach; ++i) best[i] = max(best[i], piece[i]);
    // The larger of a descending and an ascending sequence, place by place, are the best half of both.
    if (first > 0) sorter.sort_bitonic(best, kSortedAtOnce);
  }
  if (!slice.sorted) {
#pragma unroll
    for (int i = 0; i < kSortedEach; ++i)
      best[i] = threadIdx.x * kSortedEach + i < slice.size ? swapped(best[i]) : 0;
    sorter.sort(best, sort_size(slice.size));
  }
  slice.write(best);
}

// Takes over a list that holds the slice, making one if need be. Returns its length.
KILN_DEVICE u32 take_list(const Slice& slice, Listing listing, Scratch& scratch, Listed& listed) {
  const Row& row = slice.row;
  if (!is_long(row)) {
#pragma unroll
    for (int i = 0; i < kListedEach; ++i) listed[i] = row.entry_at(i * THREADS + threadIdx.x);
#pragma unroll
    for (int i = 0; i < kListedEach; ++i) listed[i] = listed[i] <= slice.ceiling ? listed[i] : 0;
    return row.size();
  }
  if (listing.count < slice.size || !listing.fits) {
    const Entry lowest = listing.count < slice.size ? kLeastEntry : listing.floor;
    const Entry floor = select_floor(row, {lowest, slice.ceiling}, slice.size, kListCapacity, scratch.counts);
    if (threadIdx.x == 0) scratch.count = 0;
    __syncthreads();
    scratch.list().gather(row, {floor, slice.ceiling});
    __syncthreads();
    listing.count = scratch.count;
  }
#pragma unroll
  for (int i = 0; i < kListedEach; ++i) {
    const u32 place = i * THREADS + threadIdx.x;
    listed[i] = place < listing.count ? scratch.entries[place] : 0;
  }
  return listing.count;
}

// Ranking by bins drops the losers by itself, but only if the order is by value, and only from a long row's
// list, whose keys span little. A short row's span both signs, and crowd into few bins.
KILN_DEVICE void fill_from_list(const Slice& slice, Listing listing, Scratch& scratch) {
  constexpr u32 kQuickerToSort = 128;
  Listed listed;
  const bool has_losers = take_list(slice, listing, scratch, listed) > slice.size;
  const auto write = [&](u32 rank, Entry entry) { slice.write(rank, entry); };
#pragma unroll 1
  for (bool is_cut = !slice.sorted || !is_long(slice.row);; is_cut = true) {
    if (is_cut && has_losers)
      drop_the_rest(listed, slice.size, slice.sorted ? sort_size(slice.size) : slice.size, scratch.counts);
    if (!slice.sorted && has_a_bit_for_each_column(slice.row)) {
      order_by_column(slice.row, listed, scratch.entries, scratch.counts);
      return block_for_each<THREADS>(slice.size,
                                     [&](int rank) { slice.row.write(rank, scratch.entries[rank]); });
    }
#pragma unroll
    for (int i = 0; i < kListedEach; ++i) listed[i] = slice.sorted ? listed[i] : swapped(listed[i]);
    if (is_cut && slice.size <= kQuickerToSort) break;
    if (rank_by_bins<THREADS>(listed, slice.size, scratch.counts, scratch.entries, write)) return;
    if (is_cut) break;
  }
  Best best;
  const u32 count = close_gaps(listed, scratch.entries, best);
  Sorter(scratch.entries).sort(best, sort_size(count));
  slice.write(best);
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

  // Ordering by value is the quickest way to a long row's few winners, which are then put in order of column.
  const bool has_few = !SORTS_ROW && !call.sorted && wanted <= kMostCounted && is_long(row);
  const Slice own{row, ceiling, first_rank, wanted, call.sorted || has_few, has_few ? scratch.held : nullptr};
  if constexpr (SORTS_ROW)
    fill_by_sorting(own, scratch);
  else
    fill_from_list(own, listing, scratch);
  if (has_few)
    count_earlier_columns(scratch.held, wanted, [&](u32 rank, Entry entry) { row.write(rank, entry); });
}

KILN_DEVICE Entry first_floor(const Call& call, const Row& row, Counts& counts) {
  return guess_floor(row, min(call.k, kSortedAtOnce), kListCapacity, counts);
}

}  // namespace kiln::topk
