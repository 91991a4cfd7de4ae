// The filters' exact threshold, found by one block among the candidates.
#pragma once

#include "candidates.cuh"
#include "filters.cuh"
#include "kiln/select.cuh"

namespace kiln::sampling {

union SelectScratch {
  Histogram<u32> of_counts;
  Histogram<u64> of_masses;
};

// Finds the lowest key that top-k and top-p keep. Every thread of the block makes every call.
template <class Row, int THREADS>
class ThresholdSearch {
 public:
  KILN_DEVICE ThresholdSearch(Candidates<Row, THREADS>& candidates, const Masses& masses,
                              const Filters& filters, SelectScratch& scratch)
      : candidates_(candidates), masses_(masses), filters_(filters), scratch_(scratch) {}

  // The threshold lies in `range`, unless top-k finds too few tokens there. `row_mass` is read only if the
  // filters need it.
  KILN_DEVICE u32 run(KeyRange range, u64 row_mass) {
    // If the candidates do not fit the list, top-k first narrows them among the row's values and tries again.
#pragma unroll 1
    for (bool narrowing = true; narrowing;) {
      candidates_.try_to_list(range.low);
      if (candidates_.count() < filters_.top_k && range.low != kLowestKey) {
        range.low = kLowestKey;
        continue;
      }
      if (candidates_.count() <= kRankLimit) return by_ranking(row_mass);
      if (!filters_.has_top_k()) break;
      const bool listed = candidates_.listed();
      const Cut<u32> cut = cut_by_count(range, listed ? 0 : kListCapacity);
      range.low = cut.key;
      narrowing = !listed && cut.weight <= kListCapacity;
    }
    if (!filters_.has_top_p()) return range.low;
    __syncthreads();  // the histogram of masses takes the place of the counts', which is still being read
    // A target that is never reached gives the mass of the top k, for a second search.
    u64 target = filters_.needs_row_mass() ? filters_.mass_limit(row_mass) : ~0ull;
#pragma unroll 1
    while (true) {
      const Cut<u64> cut = cut_by_mass(range, target);
      if (target != ~0ull) return cut.key;
      target = filters_.mass_limit(cut.weight);
    }
  }

 private:
  static constexpr int kRankLanes = 4;
  static constexpr u32 kRankLimit = THREADS / kRankLanes;

  // Radix selection among the candidates, which each weigh `weight(key)`.
  template <class Weight, class Weigh>
  KILN_DEVICE Cut<Weight> cut_candidates(Histogram<Weight>& histogram, KeyRange range, Weight target,
                                         Weight tolerated, Weigh weight) const {
    return select_cut<THREADS>(histogram, range, target, tolerated, [&](u32 floor, auto visit) {
      candidates_.for_each(floor, [&](Candidate candidate) { visit(candidate.key, weight(candidate.key)); });
    });
  }

  KILN_DEVICE Cut<u32> cut_by_count(KeyRange range, u32 tolerated) const {
    return cut_candidates(scratch_.of_counts, range, filters_.top_k, tolerated, [](u32) { return 1u; });
  }

  KILN_DEVICE Cut<u64> cut_by_mass(KeyRange range, u64 target) const {
    return cut_candidates(scratch_.of_masses, range, target, 0ull,
                          [&](u32 key) { return masses_.mass(from_ordered_key(key)); });
  }

  // The k-th largest key of a short list, or the least if it has fewer.
  KILN_DEVICE u32 by_counting() const {
    const u32 count = candidates_.count();
    const u32 mine = threadIdx.x / kRankLanes;
    const u32 key = mine < count ? candidates_.list()[mine].key : ~0u;
    u32 above = 0;
#pragma unroll 4
    for (u32 other = threadIdx.x % kRankLanes; mine < count && other < count; other += kRankLanes)
      above += candidates_.list()[other].key > key ? 1 : 0;
    above = wave_reduce<kRankLanes>(above, Sum{});
    return block_reduce<THREADS>(!filters_.has_top_k() || above < filters_.top_k ? key : ~0u, Min{}, ~0u);
  }

  // A short list takes the filters' definitions literally: a few lanes count and weigh what lies above each.
  KILN_DEVICE u32 by_ranking(u64 row_mass) const {
    __shared__ u64 listed_masses[kRankLimit];
    const Candidate* list = candidates_.list();
    const u32 count = candidates_.count();
    if (!filters_.has_top_p()) return by_counting();
    if (threadIdx.x < count)
      listed_masses[threadIdx.x] = masses_.mass(from_ordered_key(list[threadIdx.x].key));
    __syncthreads();

    const u32 mine = threadIdx.x / kRankLanes;
    const u32 key = mine < count ? list[mine].key : ~0u;
    u32 count_above = 0;
    u64 mass_above = 0;
    if (mine < count) {
#pragma unroll 4
      for (u32 other = threadIdx.x % kRankLanes; other < count; other += kRankLanes) {
        const bool above = list[other].key > key;
        const u64 others_mass = listed_masses[other];
        count_above += above ? 1 : 0;
        mass_above += above ? others_mass : 0;
      }
    }
    count_above = wave_reduce<kRankLanes>(count_above, Sum{});
    mass_above = wave_reduce<kRankLanes>(mass_above, Sum{});

    const bool speaks = mine < count && threadIdx.x % kRankLanes == 0;
    const bool in_top_k = speaks && (!filters_.has_top_k() || count_above < filters_.top_k);
    const u64 total =
        filters_.needs_row_mass() ? row_mass : block_sum<THREADS>(in_top_k ? listed_masses[mine] : 0);
    const bool kept = in_top_k && mass_above < filters_.mass_limit(total);
    return block_reduce<THREADS>(kept ? key : ~0u, Min{}, ~0u);
  }

  Candidates<Row, THREADS>& candidates_;
  const Masses& masses_;
  const Filters& filters_;
  SelectScratch& scratch_;
};

// A floor under the row's k-th largest key, from the summary alone. `tops` spans the tops that can be drawn.
// For small k it is certain: k segments have a top that high. A large k shares segments, so the floor is then
// a guess, at as many segments as 1.3 k scattered tokens would touch.
template <int THREADS>
KILN_DEVICE u32 top_k_floor(const Summary& summary, int segments, KeyRange tops, u32 k,
                            SelectScratch& scratch) {
  const float touched = segments * (1.0f - fast_exp2(__fdividef(-1.3f * kLog2E * k, segments)));
  const u32 wanted = min(k, min(static_cast<u32>(touched) + 8, static_cast<u32>(segments)));
  const Cut<u32> cut = select_cut<THREADS>(scratch.of_counts, tops, wanted, wanted + 8, [&](u32, auto visit) {
    block_for_each<THREADS>(segments, [&](int s) { visit(ordered_key(summary.top[s]), 1u); });
  });
  return cut.weight >= wanted ? cut.key : kLowestKey;
}

}  // namespace kiln::sampling
