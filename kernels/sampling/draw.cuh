// Draws one token from a row of logits or probabilities, through the filters, reading most of the row once.
//
// 1. A team of blocks reduces each 128-value segment of the row to its maximum and its weight, in shared
//    memory (summary.cuh). From then on only the segments that matter are read again.
// 2. Without top-k it draws from the whole row until a token passes the filters (proposals.cuh).
// 3. With top-k, or after 32 refusals, it lists the tokens from a floor up (floors.cuh), finds the filters'
//    exact threshold among them (threshold.cuh), and holds an exponential race from there up (race.cuh). A
//    small k has a shorter way to the same token (small_k.cuh).
//
// Sums are in fixed point or a fixed order, and noise belongs to tokens, so a row's token does not depend on
// THREADS, DEPTH, the size of the team or the row's place in the batch.
#pragma once

#include "proposals.cuh"
#include "small_k.cuh"

namespace kiln::sampling {

struct Drawn {
  int token;               // -1 if the row has none to give
  float log2_probability;  // before the filters, if it is wanted
};

struct Scratch {
  // These would otherwise take a third of the registers.
  Request request;
  Masses masses;
  KeyRange tops;  // of the segments that can be drawn; but for a small k, from its floor up to the top
  u64 row_mass;   // if the request weighs the row

  Summary summary;
  CandidateScratch candidates;
  union {
    SelectScratch select;
    SmallK small_k;
  };
  Candidate proposals[kMaxProposals];
};

// Among the candidates from `threshold` up. Under a top of +inf, those have all the row's mass.
template <class Row>
KILN_DEVICE int race(const Candidates<Row>& candidates, u32 threshold, Scratch& scratch) {
  const Masses& masses = scratch.masses;
  u64 best = 0;
  u32 entrants = 0;
  candidates.for_each({threshold, scratch.tops.high}, [&](Candidate candidate) {
    best = max(best, scratch.request.entry_of(from_ordered_key(candidate.key), candidate.token, masses));
    ++entrants;
  });
  if (!masses.has_finite_top()) {
    entrants = block_sum<THREADS>(entrants);
    if (threadIdx.x == 0) scratch.row_mass = entrants * masses.to_mass(1.0f);
  }
  return winner(block_reduce<THREADS>(best, Max{}, 0ull));
}

// A greedy draw and a small k read few segments again, and the rest of the team would be no help with those.
KILN_DEVICE By who_goes_on(const Request& request, int segments) {
  return request.greedy || has_small_k(request, segments) ? By::kBlock : By::kTeam;
}

// If proposals are waiting to be judged, `nucleus` is a guess at the number of tokens kept. Otherwise it is
// 0.
template <bool FILTERED, class Row>
KILN_DEVICE int draw_by_threshold(const Row& row, u32 floor, u32 nucleus, Scratch& scratch) {
  const Request& request = scratch.request;
  Candidates<Row> candidates(row, scratch.summary, scratch.candidates);
  u32 threshold = scratch.tops.high;
  if (FILTERED && scratch.masses.has_finite_top() && !request.greedy) {
    if (has_small_k(request, row.segments))
      floor = scratch.tops.low;
    else if (const u32 count = request.filters.top_k + nucleus; count > 0)
      floor = guess_floor(row, scratch.summary, scratch.tops, count, scratch.select.of_counts);
    candidates.try_to_list(floor, who_goes_on(request, row.segments));
    if (RowTeam::rank() != 0) return -1;
    if (nucleus > 0) {
      const int token = first_kept_by_list(scratch.proposals, row, candidates, scratch.masses,
                                           request.filters, scratch.row_mass, floor);
      if (token >= 0) return token;
    }
    threshold = ThresholdSearch(candidates, scratch.masses, request.filters, scratch.select)
                    .run({floor, scratch.tops.high}, scratch.row_mass);
  }
  return race(candidates, threshold, scratch);
}

// It weighs the row if need be, and falls back on the threshold where there are no proposals or none passes.
template <bool FILTERED, class Row>
KILN_DEVICE int draw_by_proposals(const Row& row, Scratch& scratch) {
  const Request& request = scratch.request;
  u32 floor = kLowestKey;
  u32 nucleus = 0;
  if (scratch.masses.has_finite_top() && request.weighs_row()) {
    const Proposals<Row> proposals(row, scratch.summary, scratch.masses, scratch.row_mass);
    if (request.proposes()) {
      if constexpr (FILTERED) nucleus = proposals.size_of_flat_nucleus(request.filters);
      const int token =
          proposals.first_kept(Candidates<Row>(row, scratch.summary, scratch.candidates), request.filters,
                               request.noise, nucleus == 0, scratch.proposals, floor);
      if (token >= 0) return token;
    }
  }
  return draw_by_threshold<FILTERED>(row, floor, nucleus, scratch);
}

template <bool FILTERED, class Row>
KILN_DEVICE int draw_from_summary(const Row& row, bool is_small, Scratch& scratch) {
  const Request& request = scratch.request;
  const KeyRange tops = is_small
                            ? scratch.small_k.find_floor(scratch.summary, row.segments, request.filters.top_k)
                            : span_of_tops(scratch.summary, row.segments);
  if (tops.low > tops.high) return -1;
  const float top = from_ordered_key(tops.high);
  if (threadIdx.x == 0) {
    scratch.tops = tops;
    scratch.masses = Masses(top, request.inverse_temperature, row.size);
  }
  if (is_small && top < infinity() && scratch.small_k.list(row, scratch.summary, tops.low)) {
    const Masses& masses = scratch.masses;
    const u64 row_mass = request.weighs_row() ? mass_of_row(scratch.summary, row.segments, masses) : 0;
    if (threadIdx.x == 0) scratch.row_mass = row_mass;
    return scratch.small_k.race(masses, request, row_mass);
  }
  __syncthreads();
  return draw_by_proposals<FILTERED>(row, scratch);
}

// Every thread of the team calls it. Only the leader is sure to learn the result, but unless FILTERED, all
// learn the token. The filters must then be off: the first proposal passes, and no search is compiled.
template <bool FILTERED = true, class Row>
KILN_DEVICE Drawn draw(const Row& row, const Request& request) {
  __shared__ Scratch scratch;
  if (threadIdx.x == 0) scratch.request = request;
  if constexpr (FILTERED) scratch.small_k.clear();
  const int informed = who_goes_on(request, row.segments) == By::kTeam ? RowTeam::size() : 1;
  const bool goes_on = RowTeam::rank() < informed && !request.is_refused && request.filters.are_legal();
  const bool is_small = FILTERED && has_small_k(request, row.segments);
  summarise<RowTeam, THREADS, DEPTH>(row, request.weighs_row(), request.inverse_temperature, informed,
                                     scratch.summary);
  const int token = goes_on ? draw_from_summary<FILTERED>(row, is_small, scratch) : -1;
  if (token < 0 || !is_leader() || !scratch.request.wants_probability) return {token, -infinity()};
  return {token, scratch.masses.log2_probability(row[token], scratch.row_mass)};
}

}  // namespace kiln::sampling
