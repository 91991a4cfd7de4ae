// Ranks distinct integers by a block, in a few steps where they are spread evenly enough: a counting sort
// into bins, and then each is compared with the others in its bin.
#pragma once

#include "kiln/select.cuh"

namespace kiln {

// Past this, sorting is quicker.
constexpr u32 kMostInARankedBin = 96;

// Calls `visit(rank, key)` for the largest `wanted` of the threads' keys, among which 0 is a gap. If a bin is
// crowded it visits none, and returns false. `ordered` is shared memory for all the keys, which may still be
// being read.
template <int THREADS, class Key, int EACH, int BITS, class Visit>
KILN_DEVICE bool rank_by_bins(const Key (&keys)[EACH], u32 wanted, Histogram<u32, BITS>& histogram,
                              Key* ordered, Visit visit) {
  constexpr int kBinsEach = (1 << BITS) / THREADS;
  Bin<u32>* bins = histogram.bins;
  Bin<u32>* own_bins = bins + threadIdx.x * kBinsEach;
#pragma unroll
  for (int i = 0; i < kBinsEach; ++i) own_bins[i] = {};
  const Range<Key> range = block_span<THREADS>(keys);
  const int shift = max(bit_width(range.high - range.low) - BITS, 0);
  const auto bin_of = [&](Key key) { return static_cast<u32>((range.high - key) >> shift); };
#pragma unroll
  for (int i = 0; i < EACH; ++i) {
    if (keys[i] != 0) bins[bin_of(keys[i])].add(1);
  }
  __syncthreads();

  // A bin's count becomes its start, and once it is filled, its end.
  u32 counts[kBinsEach];
  u32 sum = 0;
#pragma unroll
  for (int i = 0; i < kBinsEach; ++i) sum += counts[i] = own_bins[i].get();
  u32 start = block_prefix_sum<THREADS>(sum).before;
  bool is_crowded = false;
#pragma unroll
  for (int i = 0; i < kBinsEach; start += counts[i++]) {
    own_bins[i].set(start);
    is_crowded |= start < wanted && counts[i] > kMostInARankedBin;
    if (start < wanted && start + counts[i] >= wanted) histogram.found.through = start + counts[i];
  }
  if (__syncthreads_or(is_crowded)) return false;
#pragma unroll
  for (int i = 0; i < EACH; ++i) {
    if (keys[i] != 0) ordered[atomicAdd(&bins[bin_of(keys[i])].sum, 1u)] = keys[i];
  }
  __syncthreads();

  block_for_each<THREADS>(histogram.found.through, [&](int place) {
    const Key key = ordered[place];
    const u32 bin = bin_of(key);
    const u32 first = bin > 0 ? bins[bin - 1].get() : 0;
    u32 rank = first;
#pragma unroll 4
    for (u32 other = first, end = bins[bin].get(); other < end; ++other) rank += ordered[other] > key ? 1 : 0;
    if (rank < wanted) visit(rank, key);
  });
  return true;
}

}  // namespace kiln
