// The tokens that the filters keep, found by a whole team. Its time does not grow with their number.
//
// One pass finds the row's top, and a floor below which nothing is kept. Radix selection then narrows that
// range, counting and weighing at once, until the threshold's bin has one token or one key: mostly in one or
// two passes.
#pragma once

#include "filters.cuh"
#include "kiln/select.cuh"
#include "share.cuh"

namespace kiln {

struct Tally {
  u32 count;
  u64 mass;

  KILN_DEVICE Tally operator+(Tally other) const { return {count + other.count, mass + other.mass}; }
};

// Logits are only ever counted.
template <>
struct Bin<Tally> {
  KILN_DEVICE void add(Tally tally) {
    count.add(1);
    if constexpr (!FROM_LOGITS) mass.add(tally.mass);
  }
  KILN_DEVICE void set(Tally tally) {
    count.set(tally.count);
    if constexpr (!FROM_LOGITS) mass.set(tally.mass);
  }
  KILN_DEVICE Tally get() const { return {count.get(), FROM_LOGITS ? 0 : mass.get()}; }

  Bin<u32> count;
  Bin<u64> mass;
};

template <int THREADS>
KILN_DEVICE Prefix<Tally> block_prefix_sum(Tally tally) {
  const Prefix<u32> counts = block_prefix_sum<THREADS>(tally.count);
  const Prefix<u64> masses = FROM_LOGITS ? Prefix<u64>{} : block_prefix_sum<THREADS>(tally.mass);
  return {{counts.before, masses.before}, {counts.total, masses.total}};
}

}  // namespace kiln

namespace kiln::sampling {

struct Survey {
  float top;
  float below_kth;  // no larger than the k-th largest value
  double sum;       // of probabilities; so precise that the order of adding does not show
};

KILN_DEVICE double sum_of(const Share::Batch& batch) {
  double sum = 0.0;
#pragma unroll
  for (int i = 0; i < Share::Batch::kSize; ++i) sum += fmaxf(batch[i], 0.0f);
  return sum;
}

// If k groups of lanes each have a value as large as some floor, then so do k tokens.
KILN_DEVICE Survey survey(const Share& share, const Filters& filters) {
  RowTeam::announce();
  const bool sums = !FROM_LOGITS && filters.needs_row_mass();
  float top = -infinity();
  double sum = 0.0;
  share.for_each_batch([&](const Share::Batch& batch) {
    top = fmaxf(top, largest_in(batch));
    if (sums) sum += sum_of(batch);
  });
  u32 groups = RowTeam::size() * THREADS;
#pragma unroll 1
  for (int lanes = 1; lanes < kWaveSize && groups / 2 >= filters.top_k; lanes *= 2, groups /= 2)
    top = fmaxf(top, shuffle_xor(top, lanes));
  const bool has_floor = filters.has_top_k() && groups >= filters.top_k;
  const Survey of_block{block_reduce<THREADS>(top, Max{}, -infinity()),
                        has_floor ? block_reduce<THREADS>(top, Min{}, infinity()) : -infinity(),
                        sums ? block_sum<THREADS>(sum) : 0.0};
  return fold_members<RowTeam>(of_block, [](Survey a, Survey b) {
    return Survey{fmaxf(a.top, b.top), fminf(a.below_kth, b.below_kth), a.sum + b.sum};
  });
}

// Every thread of the team makes one, and calls RowTeam::leave() before it ends.
class KeptSet {
 public:
  KILN_DEVICE KeptSet(const Share& share, const Filters& filters, int row_size)
      : share_(share), survey_(survey(share, filters)), masses_(survey_.top, 1.0f, row_size) {
    if (!can_be_drawn(survey_.top) || !filters.are_legal()) return;
    __shared__ Histogram<Tally, kBits> histograms[CLUSTERED ? 2 : 1];
    Search search(histograms);
    const Cut<Tally> kept =
        FROM_LOGITS ? cut_logits(search, filters) : cut_probabilities(search, filters, row_size);
    threshold_ = from_ordered_key(kept.key);
    if constexpr (!FROM_LOGITS) factor_ = 1.0f / masses_.to_weight(kept.weight.mass);
  }

  KILN_DEVICE bool has(float value) const { return value >= threshold_; }

  KILN_DEVICE float renormalised(float probability) const {
    return has(probability) ? masses_.weight_under_any_top(probability) * factor_ : 0.0f;
  }

 private:
  static constexpr int kBits = 9;
  static constexpr Tally kNoLimit{~0u, ~0ull};
  using Search = Selection<RowTeam, THREADS, u32, Tally, kBits>;

  static KILN_DEVICE u32 key_of(float floor) { return can_be_drawn(floor) ? ordered_key(floor) : kLowestKey; }

  KILN_DEVICE Cut<Tally> cut_logits(Search& search, const Filters& filters) const {
    if (!filters.has_top_k()) return {kLowestKey, {}};
    return cut(search, key_of(survey_.below_kth), {filters.top_k, kNoLimit.mass});
  }

  KILN_DEVICE Cut<Tally> cut_probabilities(Search& search, const Filters& filters, int row_size) const {
    const bool is_finite = survey_.top < infinity();
    const u32 least = key_of(is_finite ? survey_.top * filters.least_share() : infinity());
    Tally limit{filters.has_top_k() ? filters.top_k : kNoLimit.count, kNoLimit.mass};
    u32 floor = key_of(survey_.below_kth);
    if (is_finite && filters.needs_row_mass()) {
      const auto row_mass = static_cast<u64>(survey_.sum / survey_.top * masses_.mass(survey_.top));
      if (!filters.has_top_k() && !filters.has_top_p() && least == kLowestKey)
        return {kLowestKey, {0, row_mass}};
      limit.mass = filters.mass_limit(row_mass);
      // Even a whole row of tokens below this would not make up the 1 - p that is dropped.
      const double negligible = 0.99 * (1.0f - fmaxf(filters.top_p, 0.0f)) * survey_.sum / row_size;
      floor = max(floor, key_of(static_cast<float>(negligible)));
    }
    // Where top-p is measured on the top k, those are found first.
    bool finds_top_k = is_finite && filters.has_top_p() && !filters.needs_row_mass();
#pragma unroll 1
    for (;; finds_top_k = false) {
      const Cut<Tally> found = cut(search, finds_top_k ? floor : max(floor, least), limit);
      if (!finds_top_k) return found;
      floor = found.key;
      limit.mass = filters.mass_limit(found.weight.mass);
    }
  }

  // The highest cut from `floor` up that reaches either of the limits, or else the floor.
  KILN_DEVICE Cut<Tally> cut(Search& search, u32 floor, Tally limit) const {
    const auto enough = [&](Tally tally) { return tally.count >= limit.count || tally.mass >= limit.mass; };
    const auto for_each = [&](u32 low, auto visit) {
      const float lowest = from_ordered_key(low);
      share_.for_each([&](float value) {
        if (value >= lowest)
          visit(ordered_key(value),
                Tally{1, FROM_LOGITS ? 0 : masses_.to_mass(masses_.weight_under_any_top(value))});
      });
    };
    search.start({floor, ordered_key(survey_.top)});
#pragma unroll 1
    while (search.narrow(for_each, enough)) {
      const auto [count, mass] = search.through;
      const bool keeps_whole_bin =
          count == search.above.count + 1 || (count == limit.count && mass < limit.mass);
      if (keeps_whole_bin || search.range.low == search.range.high) break;
    }
    return {search.range.low, search.through};
  }

  const Share& share_;
  Survey survey_;
  Masses masses_;
  float threshold_ = bit_cast<float>(0x7fc00000u);  // a NaN keeps nothing
  float factor_ = 0.0f;
};

}  // namespace kiln::sampling
