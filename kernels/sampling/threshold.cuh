// The filters' exact threshold, found by one block among the candidates.
#pragma once

#include "candidates.cuh"
#include "filters.cuh"
#include "floors.cuh"

namespace kiln::sampling {

union SelectScratch {
  Histogram<u32> of_counts;
  Histogram<u64> of_masses;
};

// Finds a key from which up lie the tokens that top-k and top-p keep. Every thread of the block makes every
// call.
template <class Row>
class ThresholdSearch {
 public:
  KILN_DEVICE ThresholdSearch(Candidates<Row>& candidates, const Masses& masses, const Filters& filters,
                              SelectScratch& scratch)
      : candidates_(candidates), masses_(masses), filters_(filters), scratch_(scratch) {}

  // The candidates have been listed from `range.low` up, if they fit. That floor may be too high for top-k.
  // `row_mass` is read only if the filters need it.
  KILN_DEVICE u32 run(KeyRange range, const u64& row_mass) {
    if (filters_.has_top_k()) range.low = edge_of_top_k(range);
    return filters_.has_top_p() ? edge_of_nucleus(range, row_mass) : range.low;
  }

 private:
  // If the candidates do not fit the list, it first narrows them among the row's values and tries again.
  KILN_DEVICE u32 edge_of_top_k(KeyRange range) {
#pragma unroll 1
    for (;; candidates_.try_to_list(range.low, By::kBlock)) {
      if (candidates_.count() < filters_.top_k && range.low != kLowestKey) {
        range.low = kLowestKey;
        continue;
      }
      const bool listed = candidates_.listed();
      const u32 tolerated = listed ? filters_.top_k : LIST_CAPACITY;
      const Cut<u32> cut = select(
          scratch_.of_counts, range, filters_.top_k, [](u32) { return 1u; },
          [&](const auto& search) { return search.through <= tolerated; });
      if (listed || cut.weight > LIST_CAPACITY) return cut.key;
      range.low = cut.key;
    }
  }

  KILN_DEVICE u32 edge_of_nucleus(KeyRange range, const u64& row_mass) {
    const auto mass = [&](u32 key) { return masses_.mass(from_ordered_key(key)); };
    u64 of_top_k = 0;
    if (!filters_.needs_row_mass())
      candidates_.for_each(range, [&](Candidate candidate) { of_top_k += mass(candidate.key); });
    // It is also the barrier after which the histogram of masses may take the place of the counts'.
    of_top_k = block_sum<THREADS>(of_top_k);
    const u64 limit = filters_.mass_limit(filters_.needs_row_mass() ? row_mass : of_top_k);
    const auto has_one_token = [&](const auto& search) {
      const u64 least = mass(search.range.low);
      return search.through - search.above < least + least / 2;
    };
    return select(scratch_.of_masses, range, limit, mass, has_one_token).key;
  }

  // Radix selection among the candidates, which each weigh `weight(key)`.
  template <class Weight, class Weigh, class IsDone>
  KILN_DEVICE Cut<Weight> select(Histogram<Weight>& histogram, KeyRange range, Weight target, Weigh weight,
                                 IsDone is_done) const {
    Selection<Team<false>, THREADS, u32, Weight, 10> search(&histogram);
    const auto for_each = [&](u32, auto visit) {
      candidates_.for_each(search.range,
                           [&](Candidate candidate) { visit(candidate.key, weight(candidate.key)); });
    };
    return search.cut(range, target, for_each, [&] { return is_done(search); });
  }

  Candidates<Row>& candidates_;
  const Masses& masses_;
  const Filters& filters_;
  SelectScratch& scratch_;
};

}  // namespace kiln::sampling
