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
  KILN_DEVICE void set(u32 weight) { sum = weight; }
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
  KILN_DEVICE void set(u64 weight) { low_half = weight, high_half = weight >> 32; }
  KILN_DEVICE u64 get() const { return u64{high_half} << 32 | low_half; }

  u32 low_half;
  u32 high_half;
};

// Where a pass ended: in the first bin through which the weight is enough, or past the last.
template <class Weight>
struct Found {
  u32 bin;
  Weight before;
  Weight through;
};

// Lives in shared memory.
template <class Weight, int BITS = 10>
struct alignas(16) Histogram {
  Bin<Weight> bins[1 << BITS];
  Found<Weight> found;
};

template <class Key>
struct Range {
  Key low;
  Key high;  // inclusive
};

using KeyRange = Range<u32>;

// The least range that covers every thread's, for all of them. An empty one is {the greatest key, 0}.
template <int THREADS, class Key>
KILN_DEVICE Range<Key> block_span(Range<Key> own) {
  // The least is the complement of the largest complement, for which there is an instruction.
  const auto over_wave = [](Range<Key> range) {
    return Range<Key>{~whole_wave(~range.low, Max{}), whole_wave(range.high, Max{})};
  };
  return over_wave(gather_waves<THREADS>(over_wave(own), 0, Range<Key>{~Key{0}, 0}));
}

// Of the threads' keys, among which 0 is a gap.
template <int THREADS, class Key, int EACH>
KILN_DEVICE Range<Key> block_span(const Key (&keys)[EACH]) {
  Range<Key> own{~Key{0}, 0};
#pragma unroll
  for (int i = 0; i < EACH; ++i) own = {min(own.low, keys[i] - 1), max(own.high, keys[i])};
  const Range<Key> span = block_span<THREADS>(own);
  return {span.low + 1, span.high};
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

  // Narrows the range to the first bin through which the weight is `enough`, if there is one. `above` must
  // not be enough. `for_each(low, visit)` has the team call `visit(key, weight)` once for every item whose
  // key is at least `low`. It may visit others too; those outside the range are ignored.
  template <class ForEach, class Enough>
  KILN_DEVICE bool narrow(ForEach for_each, Enough enough) {
    if constexpr (Team::kIsCluster) turn_ ^= 1;
    Histogram<Weight, BITS>& histogram = histograms_[turn_];
    const int shift = max(bit_width(range.high - range.low) - BITS, 0);
#pragma unroll
    for (int i = 0; i < kBinsEach; ++i) histogram.bins[first_bin() + i] = {};
    __syncthreads();
    for_each(range.low, [&](Key key, Weight weight) {
      if (key >= range.low && key <= range.high) histogram.bins[(range.high - key) >> shift].add(weight);
    });
    __syncthreads();
    if constexpr (Team::kIsCluster)
      find_in_team(histogram, enough);
    else
      find_in_block(histogram, enough);
    __syncthreads();

    through = histogram.found.through;
    if (!enough(through)) return false;
    above = histogram.found.before;
    range.high -= Key{histogram.found.bin} << shift;
    range.low = range.high - min(range.high - range.low, (Key{1} << shift) - 1);
    return true;
  }

  // Narrows `keys` towards the largest at which the weight reaches `target`, until one is left or it
  // `is_done()`.
  template <class ForEach, class IsDone>
  KILN_DEVICE Cut<Weight, Key> cut(Range<Key> keys, Weight target, ForEach for_each, IsDone is_done) {
    start(keys);
#pragma unroll 1
    while (narrow(for_each, [&](Weight weight) { return weight >= target; })) {
      if (range.low == range.high || is_done()) break;
    }
    return {range.low, through};
  }

  Range<Key> range = {};
  Weight above = {};    // of the items that were in the range, and are now above it
  Weight through = {};  // with those that are in it

 private:
  static constexpr int kBins = 1 << BITS;
  static constexpr int kBinsEach = kBins / THREADS;
  static_assert(kBins % THREADS == 0, "threads share the bins equally");

  static KILN_DEVICE int first_bin() { return static_cast<int>(threadIdx.x) * kBinsEach; }

  // Calls `visit(bin, before, through)` for this thread's bins, with running sums that start from `base`.
  template <class Visit>
  static KILN_DEVICE void scan(const Bin<Weight>* bins, Weight base, Visit visit) {
    Weight sum = {};
#pragma unroll
    for (int i = 0; i < kBinsEach; ++i) sum = sum + bins[first_bin() + i].get();
    Weight before = base + block_prefix_sum<THREADS>(sum).before;
#pragma unroll
    for (int i = 0; i < kBinsEach; ++i) {
      const Weight through = before + bins[first_bin() + i].get();
      visit(first_bin() + i, before, through);
      before = through;
    }
  }

  template <class Enough>
  KILN_DEVICE void find_in_block(Histogram<Weight, BITS>& histogram, Enough enough) const {
    scan(histogram.bins, above, [&](u32 bin, Weight before, Weight through) {
      if (!enough(before) && (enough(through) || bin == kBins - 1)) histogram.found = {bin, before, through};
    });
  }

  // Reading another block's memory is slow. So each makes its bins running sums, and a wave then looks at
  // only one in each stretch of them, and at each of one stretch.
  template <class Enough>
  KILN_DEVICE void find_in_team(Histogram<Weight, BITS>& histogram, Enough enough) const {
    constexpr int kStretch = kBins / kWaveSize;
    static_assert(kStretch < kWaveSize, "a lane has the bin before the stretch");
    scan(histogram.bins, Weight{},
         [&](u32 bin, Weight, Weight through) { histogram.bins[bin].set(through); });
    Team::sync();
    if (wave_index() != 0) return;
    const auto through_bin = [&](int bin) {
      Weight sum = above;
#pragma unroll
      for (int member = 0; member < kMaxTeamSize; ++member) {
        // Read whether it counts or not, so that all the reads are in flight together.
        const Weight weight =
            Team::in_member(min(member, Team::size() - 1), histogram.bins[max(bin, 0)]).get();
        sum = sum + (bin >= 0 && member < Team::size() ? weight : Weight{});
      }
      return sum;
    };
    const auto first_with_enough = [&](Weight weight, int last) {
      return first_lane(ballot(enough(weight)) | 1ull << last);
    };
    const int stretch = first_with_enough(through_bin((lane_index() + 1) * kStretch - 1), kWaveSize - 1);
    const int bin = stretch * kStretch + lane_index() - 1;
    const Weight mine = through_bin(lane_index() <= kStretch ? bin : -1);
    const int lane = first_with_enough(mine, kStretch);
    if (lane_index() == lane - 1) histogram.found.before = mine;
    if (lane_index() == lane) histogram.found.bin = bin, histogram.found.through = mine;
  }

  Histogram<Weight, BITS>* histograms_;
  int turn_ = 0;
};

// The largest key at which the weight reaches `target` (at least 1), or `range.low` if it never does. The
// search stops early, at a lower key, once the weight down to there is at most `tolerated`. By one block.
template <int THREADS, class Key, class Weight, int BITS, class ForEach>
KILN_DEVICE Cut<Weight, Key> select_cut(Histogram<Weight, BITS>& histogram, Range<Key> range, Weight target,
                                        Weight tolerated, ForEach for_each) {
  Selection<Team<false>, THREADS, Key, Weight, BITS> selection(&histogram);
  return selection.cut(range, target, for_each, [&] { return selection.through <= tolerated; });
}

}  // namespace kiln
