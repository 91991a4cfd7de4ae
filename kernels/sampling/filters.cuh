// Top-k, top-p and min-p. Each keeps the tokens above some threshold, with all that tie there.
#pragma once

#include "candidates.cuh"
#include "kiln/select.cuh"

namespace kiln::sampling {

constexpr u32 kLowestKey = 0x00800001u;  // ordered_key(-kFloatMax): all that can be drawn lies from here up

struct Filters {
  u32 top_k;    // 0 when off
  float top_p;  // off from 1 up
  float min_p;  // off from 0 down
  bool joint;   // whether top-p is measured on the whole row rather than on the top k

  KILN_DEVICE bool has_top_k() const { return top_k != 0; }
  KILN_DEVICE bool has_top_p() const { return top_p < 1.0f; }
  KILN_DEVICE bool needs_row_mass() const { return !has_top_k() || (joint && has_top_p()); }

  // Both tests lean by a few rounding errors, so that a case which lies exactly on the boundary, such as
  // 1/2 + 1/4 against 0.75, comes out as in exact arithmetic.

  // Top-p keeps a token when the mass strictly above it is less than this. The top always stays.
  KILN_DEVICE u64 mass_limit(u64 total) const {
    if (!has_top_p()) return ~0ull;
    const u64 limit = __umul64hi(total, static_cast<u64>(fmaxf(top_p, 0.0f) * 0x1p64f));
    return max(limit - (limit >> 22), 1ull);
  }

  KILN_DEVICE bool passes_min_p(float log_weight) const {
    return fast_exp2(log_weight) >= fminf(min_p, 1.0f) * (1.0f - 0x1p-21f);
  }
};

// Radix selection among the candidates, which each weigh their mass or else 1.
template <class Logit, int THREADS>
KILN_OUTLINED Cut<u64> cut_candidates(Candidates<Logit, THREADS> candidates, Softmax softmax, bool by_mass,
                                      KeyRange range, u64 target, u64 enough, SelectScratch& scratch) {
  return select_cut<THREADS>(scratch, range, target, enough, [&](u32 floor, auto visit) {
    candidates.for_each(floor, [&](Candidate candidate) {
      visit(candidate.key, by_mass ? softmax.mass(from_ordered_key(candidate.key)) : 1);
    });
  });
}

// Finds the lowest key that top-k and top-p keep. Every thread of the block makes every call.
template <class Logit, int THREADS>
class ThresholdSearch {
 public:
  KILN_DEVICE ThresholdSearch(Candidates<Logit, THREADS>& candidates, const Softmax& softmax,
                              const Filters& filters, SelectScratch& scratch)
      : candidates_(candidates), softmax_(softmax), filters_(filters), scratch_(scratch) {}

  // The threshold lies in `range`, unless top-k finds too few tokens there. `row_mass` is read only if the
  // filters need it.
  KILN_DEVICE u32 run(KeyRange range, u64 row_mass) {
    // If the candidates do not fit the list, top-k first narrows them among the row's logits and tries again.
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
      const Cut<u64> cut = cut_by_count(range, listed ? 0 : kListCapacity);
      range.low = cut.key;
      narrowing = !listed && cut.weight <= kListCapacity;
    }
    if (!filters_.has_top_p()) return range.low;
    // A target that is never reached gives the mass of the whole range.
    const u64 total = filters_.needs_row_mass() ? row_mass : cut_by_mass(range, ~0ull).weight;
    return cut_by_mass(range, filters_.mass_limit(total)).key;
  }

 private:
  static constexpr int kRankLanes = 4;
  static constexpr u32 kRankLimit = THREADS / kRankLanes;

  KILN_DEVICE Cut<u64> cut_by_count(KeyRange range, u64 enough) const {
    return cut_candidates(candidates_, softmax_, false, range, filters_.top_k, enough, scratch_);
  }

  KILN_DEVICE Cut<u64> cut_by_mass(KeyRange range, u64 target) const {
    return cut_candidates(candidates_, softmax_, true, range, target, 0, scratch_);
  }

  // A short list takes the filters' definitions literally: a few lanes count and weigh what lies above each.
  KILN_DEVICE u32 by_ranking(u64 row_mass) const {
    __shared__ u64 masses[kRankLimit];
    const Candidate* list = candidates_.list();
    const u32 count = candidates_.count();
    if (threadIdx.x < count) masses[threadIdx.x] = softmax_.mass(from_ordered_key(list[threadIdx.x].key));
    __syncthreads();

    const u32 mine = threadIdx.x / kRankLanes;
    const u32 key = mine < count ? list[mine].key : ~0u;
    u32 count_above = 0;
    u64 mass_above = 0;
    if (mine < count) {
#pragma unroll 4
      for (u32 other = threadIdx.x % kRankLanes; other < count; other += kRankLanes) {
        const bool above = list[other].key > key;
        const u64 others_mass = masses[other];
        count_above += above ? 1 : 0;
        mass_above += above ? others_mass : 0;
      }
    }
    count_above = wave_reduce<kRankLanes>(count_above, Sum{});
    mass_above = wave_reduce<kRankLanes>(mass_above, Sum{});

    const bool speaks = mine < count && threadIdx.x % kRankLanes == 0;
    const bool in_top_k = speaks && (!filters_.has_top_k() || count_above < filters_.top_k);
    const u64 total = filters_.needs_row_mass() ? row_mass : block_sum<THREADS>(in_top_k ? masses[mine] : 0);
    const bool kept = in_top_k && mass_above < filters_.mass_limit(total);
    return block_reduce<THREADS>(kept ? key : ~0u, Min{}, ~0u);
  }

  Candidates<Logit, THREADS>& candidates_;
  const Softmax& softmax_;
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
  const Cut<u32> cut = select_cut<THREADS>(scratch, tops, wanted, wanted + 8, [&](u32, auto visit) {
    block_for_each<THREADS>(segments, [&](int s) { visit(ordered_key(summary.top[s]), 1u); });
  });
  return cut.weight >= wanted ? cut.key : kLowestKey;
}

}  // namespace kiln::sampling
