// Draws one token from a row of logits or probabilities, through the filters, reading most of the row once.
//
// 1. A team of blocks reduces each 128-value segment of the row to its maximum and its weight, in shared
//    memory (summary.cuh). From then on only the segments that matter are read again.
// 2. Without top-k it draws from the whole row until a token passes the filters (proposals.cuh).
// 3. With top-k, or after 32 refusals, it finds the filters' exact threshold (threshold.cuh) and holds an
//    exponential race among the tokens from there up (race.cuh).
//
// Sums are in fixed point or a fixed order, and noise belongs to tokens, so a row's token does not depend on
// THREADS, DEPTH, the size of the team or the row's place in the batch.
#pragma once

#include "proposals.cuh"
#include "row_team.cuh"

namespace kiln::sampling {

struct Request {
  Filters filters;
  Noise noise;
  float inverse_temperature;
  bool greedy;
  bool wants_probability;

  KILN_DEVICE bool proposes() const { return !greedy && !filters.has_top_k(); }
  KILN_DEVICE bool weighs_row() const { return wants_probability || (!greedy && filters.needs_row_mass()); }
};

struct Drawn {
  int token;               // -1 if the row has none to give
  float log2_probability;  // before the filters, if it is wanted
};

struct Scratch {
  Request request;  // which would otherwise take a fifth of the registers
  Summary summary;
  CandidateScratch candidates;
  SelectScratch select;
};

// The span of the segments' tops that can be drawn. It is empty (low > high) if there are none.
KILN_DEVICE KeyRange span_of_tops(const Summary& summary, int segments) {
  KeyRange span{~0u, 0};
  block_for_each<THREADS>(segments, [&](int s) {
    const u32 key = ordered_key(summary.top[s]);
    if (can_be_drawn(summary.top[s])) span = {min(span.low, key), max(span.high, key)};
  });
  return block_span<THREADS>(span);
}

struct RaceResult {
  int token;
  u32 entrants;  // this thread's
};

// A greedy race has no noise, so the lowest of the tied tokens wins it.
template <class Row>
KILN_DEVICE RaceResult race(const Candidates<Row, THREADS>& candidates, u32 threshold, const Scale& scale,
                            const Request& request) {
  u64 best = 0;
  u32 entrants = 0;
  candidates.for_each(threshold, [&](Candidate candidate) {
    const float value = from_ordered_key(candidate.key);
    const float score =
        race_score(scale.log2_weight(value), request.noise.bits(candidate.token / 4u), candidate.token);
    if (scale.has_share_of_top(value, request.filters.least_share()))
      best = max(best, race_entry(request.greedy ? 0.0f : score, candidate.token));
    ++entrants;
  });
  return {winner(block_reduce<THREADS>(best, Max{}, 0ull)), entrants};
}

template <bool FILTERED, class Row>
KILN_DEVICE Drawn draw_from_summary(const Row& row, Scratch& scratch) {
  const Request& request = scratch.request;
  const KeyRange tops = span_of_tops(scratch.summary, row.segments);
  if (tops.low > tops.high) return {-1, -infinity()};
  const bool is_finite = from_ordered_key(tops.high) < infinity();
  const Masses masses(from_ordered_key(tops.high), request.inverse_temperature, row.size);
  const Filters& filters = request.filters;
  Candidates<Row, THREADS> candidates(row, scratch.summary, scratch.candidates);

  int token = -1;
  u32 floor = kLowestKey;
  u64 row_mass = 0;
  if (is_finite && request.weighs_row()) {
    const Proposals<Row, THREADS, RowTeam> proposals(row, scratch.summary, masses,
                                                     scratch.candidates.cumulative_mass);
    row_mass = proposals.row_mass();
    if (request.proposes()) token = proposals.first_kept(candidates, filters, request.noise, floor);
  }
  if (token < 0) {
    u32 threshold = tops.high;
    if (FILTERED && is_finite && !request.greedy) {
      if (filters.has_top_k())
        floor = top_k_floor<THREADS>(scratch.summary, row.segments, tops, filters.top_k, scratch.select);
      threshold =
          ThresholdSearch(candidates, masses, filters, scratch.select).run({floor, tops.high}, row_mass);
    }
    const RaceResult result = race(candidates, threshold, masses, request);
    token = result.token;
    if (!is_finite) row_mass = block_sum<THREADS>(result.entrants) * masses.to_mass(1.0f);
  }
  if (!request.wants_probability) return {token, 0.0f};
  return {token, masses.log2_weight(row[token]) - fast_log2(masses.to_weight(row_mass))};
}

// Every thread of the team calls it. Only the first member is sure to learn the result.
// Unless FILTERED, the filters must be off: the first proposal then passes, and no search is compiled.
template <bool FILTERED = true, class Row>
KILN_DEVICE Drawn draw(const Row& row, const Request& request) {
  __shared__ Scratch scratch;
  if (threadIdx.x == 0) scratch.request = request;
  // Only proposals need the rest of the team.
  const int informed = request.proposes() ? RowTeam::size() : 1;
  summarise<RowTeam, THREADS, DEPTH>(row, request.weighs_row(), request.inverse_temperature, informed,
                                     scratch.summary);
  if (!request.filters.are_legal() || RowTeam::rank() >= informed) return {-1, -infinity()};
  return draw_from_summary<FILTERED>(row, scratch);
}

}  // namespace kiln::sampling
