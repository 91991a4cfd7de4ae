// Weighted radix selection by a block or a team: how far down a set of keys must one go to collect a given
// weight? With weights of 1 that is the k-th largest key; with probabilities, the edge of a nucleus.
//
// Each pass spreads the range still in doubt over a histogram, and keeps the bin where the running weight
// reaches the target. Weights are integers: the order of adding is immaterial.
#pragma once

#include "kiln/math.cuh"
#include "kiln/team.cuh"

namespace kiln {

template <class Weight>
struct Bin;

template <>
struct Bin<u32> {
  KILN_DEVICE void add(u32 weight) { atomicAdd(&sum, weight); }
  KILN_DEVICE u32 get() const { return sum; }

  u32 sum;
};

// Kept as halves, since only 32-bit atomics are fast in shared memory.
template <>
struct Bin<u64> {
  KILN_DEVICE void add(u64 weight) {
    const u32 low = static_cast<u32>(weight);
    const u32 carry = atomicAdd(&low_half, low) > ~low ? 1 : 0;
    const u32 high = static_cast<u32>(weight >> 32) + carry;
    if (high != 0) atomicAdd(&high_half, high);
  }
  KILN_DEVICE u64 get() const { return u64{high_half} << 32 | low_half; }

  u32 low_half;
  u32 high_half;
};

// Lives in shared memory.
template <class Weight, int BITS = 10>
struct alignas(16) Histogram {
  Bin<Weight> bins[1 << BITS];
  Weight found_before;
  Weight found_through;
  u32 found_bin;
};

template <class Key>
struct Range {
  Key low;
  Key high;  // inclusive
};

using KeyRange = Range<u32>;

// The least range that covers every thread's. An empty one is {the greatest key, 0}.
template <int THREADS, class Key>
KILN_DEVICE Range<Key> block_span(Range<Key> own) {
  return {~block_reduce<THREADS>(~own.low, Max{}, Key{0}), block_reduce<THREADS>(own.high, Max{}, Key{0})};
}

template <class Weight, class Key = u32>
struct Cut {
  Key key;
  Weight weight;  // of the items with that key or a larger one
};

// The passes, one at a time. Every thread of the team makes every call.
template <class Team, int THREADS, class Key, class Weight, int BITS>
class Selection {
 public:
  // A cluster takes turns between two histograms, since members may still be reading the last.
  KILN_DEVICE explicit Selection(Histogram<Weight, BITS>* histograms) : histograms_(histograms) {}

  KILN_DEVICE void start(Range<Key> keys) { range = keys, above = {}; }

  // Returns the weight from range.low up. `for_each(low, visit)` has the team call `visit(key, weight)` once
  // for every item whose key is at least `low`. It may visit others too; those outside the range are ignored.
  template <class ForEach>
  KILN_DEVICE Weight tally(ForEach for_each) {
    if constexpr (Team::kIsCluster) turn_ ^= 1;
    Bin<Weight>* bins = histograms_[turn_].bins;
    shift_ = max(bit_width(range.high - range.low) - BITS, 0);
#pragma unroll
    for (int i = 0; i < kBinsEach; ++i) bins[first_bin() + i] = {};
    __syncthreads();
    for_each(range.low, [&](Key key, Weight weight) {
      if (key >= range.low && key <= range.high) bins[(range.high - key) >> shift_].add(weight);
    });
    Team::sync();

    Weight sum = {};
#pragma unroll
    for (int i = 0; i < kBinsEach; ++i) {
      mine_[i] = in_whole_team(bins[first_bin() + i]);
      sum = sum + mine_[i];
    }
    const Prefix<Weight> prefix = block_prefix_sum<THREADS>(sum);
    before_mine_ = above + prefix.before;
    return above + prefix.total;
  }

  // Narrows the range to the first bin through which the weight is `enough`, and returns that weight.
  // What tally() returned must be enough, and `above` not.
  template <class Enough>
  KILN_DEVICE Weight descend(Enough enough) {
    Histogram<Weight, BITS>& histogram = histograms_[turn_];
    Weight before = before_mine_;
#pragma unroll
    for (int i = 0; i < kBinsEach; ++i) {
      const Weight through = before + mine_[i];
      if (!enough(before) && enough(through)) {
        histogram.found_bin = first_bin() + i;
        histogram.found_before = before;
        histogram.found_through = through;
      }
      before = through;
    }
    __syncthreads();
    above = histogram.found_before;
    range.high -= Key{histogram.found_bin} << shift_;
    range.low = range.high - min(range.high - range.low, (Key{1} << shift_) - 1);
    return histogram.found_through;
  }

  Range<Key> range = {};
  Weight above = {};  // of the items that were in the range, and are now above it

 private:
  static_assert((1 << BITS) % THREADS == 0, "threads share the bins equally");
  static constexpr int kBinsEach = (1 << BITS) / THREADS;

  static KILN_DEVICE int first_bin() { return static_cast<int>(threadIdx.x) * kBinsEach; }

  static KILN_DEVICE Weight in_whole_team(Bin<Weight>& bin) {
    Weight sum = {};
#pragma unroll
    for (int member = 0; member < kMaxTeamSize; ++member) {
      if (member < Team::size()) sum = sum + Team::in_member(member, bin).get();
    }
    return sum;
  }

  Histogram<Weight, BITS>* histograms_;
  int turn_ = 0;
  int shift_ = 0;
  Weight mine_[kBinsEach] = {};
  Weight before_mine_ = {};
};

// The largest key at which the weight reaches `target` (at least 1), or `range.low` if it never does. The
// search stops early, at a lower key, once the weight down to there is at most `tolerated`. By one block.
template <int THREADS, class Key, class Weight, int BITS, class ForEach>
KILN_DEVICE Cut<Weight, Key> select_cut(Histogram<Weight, BITS>& histogram, Range<Key> range, Weight target,
                                        Weight tolerated, ForEach for_each) {
  Selection<Team<false>, THREADS, Key, Weight, BITS> selection(&histogram);
  selection.start(range);
#pragma unroll 1
  while (true) {
    if (const Weight total = selection.tally(for_each); total < target) return {range.low, total};
    const Weight through = selection.descend([&](Weight weight) { return weight >= target; });
    if (selection.range.low == selection.range.high || through <= tolerated)
      return {selection.range.low, through};
  }
}

}  // namespace kiln
