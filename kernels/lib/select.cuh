// Weighted radix selection by a block: how far down a set of keys must one go to collect a given weight?
// With weights of 1 that is the k-th largest key; with probabilities, the edge of a nucleus.
//
// Each pass spreads the range still in doubt over a histogram and keeps the bin where the running weight
// reaches the target, so four passes always suffice. Weights are integers: the order of adding is immaterial.
#pragma once

#include "kiln/block.cuh"
#include "kiln/math.cuh"

namespace kiln {

constexpr int kSelectBits = 10;
constexpr int kSelectBins = 1 << kSelectBits;

// Lives in shared memory. 64-bit sums are kept as halves, since only 32-bit atomics are fast there.
struct SelectScratch {
  u32 low_halves[kSelectBins];
  u32 high_halves[kSelectBins];
  u32 found_bin;
  u64 found_before;
  u64 found_through;

  template <class Weight>
  KILN_DEVICE void clear(int bin) {
    low_halves[bin] = 0;
    if constexpr (sizeof(Weight) == 8) high_halves[bin] = 0;
  }

  KILN_DEVICE void add(u32 bin, u32 weight) { atomicAdd(&low_halves[bin], weight); }
  KILN_DEVICE void add(u32 bin, u64 weight) {
    const u32 low = static_cast<u32>(weight);
    const u32 carry = atomicAdd(&low_halves[bin], low) > ~low ? 1 : 0;
    const u32 high = static_cast<u32>(weight >> 32) + carry;
    if (high != 0) atomicAdd(&high_halves[bin], high);
  }

  template <class Weight>
  KILN_DEVICE Weight get(int bin) const {
    if constexpr (sizeof(Weight) == 8) return u64{high_halves[bin]} << 32 | low_halves[bin];
    return low_halves[bin];
  }
};

struct KeyRange {
  u32 low;
  u32 high;  // inclusive
};

template <class Weight>
struct Cut {
  u32 key;
  Weight weight;  // of the items with that key or a larger one
};

// The largest key at which the weight reaches `target` (at least 1), or `range.low` if it never does.
// The search stops early, at a lower key, once the weight down to there is at most `enough`.
// `for_each(low, visit)` has the block call `visit(key, weight)` once for every item whose key is at least
// `low`. It may visit others too; those outside `range` are ignored.
template <int THREADS, class Weight, class ForEach>
KILN_DEVICE Cut<Weight> select_cut(SelectScratch& scratch, KeyRange range, Weight target, Weight enough,
                                   ForEach for_each) {
  static_assert(kSelectBins % THREADS == 0, "threads share the bins equally");
  constexpr int kBinsEach = kSelectBins / THREADS;
  const int first_bin = static_cast<int>(threadIdx.x) * kBinsEach;
  Weight above = 0;
#pragma unroll 1
  while (true) {
    const int shift = max(bit_width(range.high - range.low) - kSelectBits, 0);
    for (int i = 0; i < kBinsEach; ++i) scratch.clear<Weight>(first_bin + i);
    __syncthreads();
    for_each(range.low, [&](u32 key, Weight weight) {
      if (key >= range.low && key <= range.high) scratch.add((range.high - key) >> shift, weight);
    });
    __syncthreads();

    Weight mine = 0;
    for (int i = 0; i < kBinsEach; ++i) mine += scratch.get<Weight>(first_bin + i);
    const Prefix<Weight> prefix = block_prefix_sum<THREADS>(mine);
    if (above + prefix.total < target) return {range.low, above + prefix.total};
    Weight before = above + prefix.before;
    for (int i = 0; i < kBinsEach; ++i) {
      const Weight through = before + scratch.get<Weight>(first_bin + i);
      if (before < target && through >= target) {
        scratch.found_bin = first_bin + i;
        scratch.found_before = before;
        scratch.found_through = through;
      }
      before = through;
    }
    __syncthreads();

    const auto through = static_cast<Weight>(scratch.found_through);
    above = static_cast<Weight>(scratch.found_before);
    range.high -= scratch.found_bin << shift;
    range.low = range.high - min(range.high - range.low, (1u << shift) - 1);
    if (range.low == range.high || through <= enough) return {range.low, through};
  }
}

}  // namespace kiln
