// Draws one token a row from logits, with temperature, top-k, top-p and min-p, reading most of the row once.
//
// 1. A team of blocks reduces each 128-logit segment of the row to its maximum and its softmax weight, in
//    shared memory (summary.cuh). From then on only the segments that matter are read again.
// 2. Without top-k it draws from the whole softmax until a token passes the filters (proposals.cuh).
// 3. With top-k, or after 32 refusals, it finds the filters' exact threshold (filters.cuh) and holds an
//    exponential race among the tokens from there up (race.cuh).
//
// Sums are in fixed point or a fixed order, and noise belongs to tokens, so a row's token does not depend on
// THREADS, DEPTH, the size of the team or the row's place in the batch.
#include "proposals.cuh"

namespace kiln::sampling {

using RowTeam = Team<CLUSTERED>;

struct Scratch {
  Summary summary;
  CandidateScratch candidates;
  SelectScratch select;
};

// The span of the segments' tops, leaving out -inf. It is empty (low > high) if nothing can be drawn.
KILN_DEVICE KeyRange span_of_tops(const Summary& summary, int segments) {
  KeyRange span{~0u, 0};
  block_for_each<THREADS>(segments, [&](int s) {
    const u32 key = ordered_key(summary.top[s]);
    if (summary.top[s] > -infinity()) span = {min(span.low, key), max(span.high, key)};
  });
  return {block_reduce<THREADS>(span.low, Min{}, ~0u), block_reduce<THREADS>(span.high, Max{}, 0u)};
}

// The token, or -1 if the row has none to give.
KILN_DEVICE int draw(const Row<T>& row, bool greedy, float sharpness, const Filters& filters,
                     const Noise& noise, Scratch& scratch) {
  const KeyRange tops = span_of_tops(scratch.summary, row.segments);
  if (tops.low > tops.high) return -1;
  const float top = from_ordered_key(tops.high);
  const Softmax softmax(top, sharpness, row.size);
  Candidates<T, THREADS> candidates(row, scratch.summary, scratch.candidates);

  u32 threshold = tops.high;
  if (!greedy && top < infinity()) {
    u32 floor = kLowestKey;
    u64 row_mass = 0;
    if (filters.needs_row_mass()) {
      const Proposals<T, THREADS, RowTeam> proposals(row, scratch.summary, softmax,
                                                     scratch.candidates.cumulative_mass);
      row_mass = proposals.row_mass();
      const int token = filters.has_top_k() ? -1 : proposals.first_kept(candidates, filters, noise, floor);
      if (token >= 0) return token;
    }
    if (filters.has_top_k()) {
      floor = top_k_floor<THREADS>(scratch.summary, row.segments, tops, filters.top_k, scratch.select);
    }
    threshold =
        ThresholdSearch(candidates, softmax, filters, scratch.select).run({floor, tops.high}, row_mass);
  }

  // A greedy race has no noise, so the lowest of the tied tokens wins it.
  u64 best = 0;
  candidates.for_each(threshold, [&](Candidate candidate) {
    const float log_weight = softmax.log_weight(from_ordered_key(candidate.key));
    const float score = race_score(log_weight, noise.bits(candidate.token / 4u), candidate.token);
    if (filters.passes_min_p(log_weight))
      best = max(best, race_entry(greedy ? 0.0f : score, candidate.token));
  });
  return winner(block_reduce<THREADS>(best, Max{}, 0ull));
}

}  // namespace kiln::sampling

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    sample(const T* logits, long long row_stride, long long vocabulary, int* tokens, unsigned char* valid,
           kiln::PerRow<float> temperatures, kiln::PerRow<int> top_ks, kiln::PerRow<float> top_ps,
           kiln::PerRow<float> min_ps, kiln::PerRow<kiln::u64> seeds, kiln::PerRow<kiln::u64> offsets,
           int order) {
  using namespace kiln;
  using namespace kiln::sampling;
  __shared__ Scratch scratch;

  const i64 position = RowTeam::index();
  const Row<T> row(logits + position * row_stride, static_cast<int>(vocabulary));
  const float temperature = temperatures[position];
  const int top_k = top_ks[position];
  const Filters filters{top_k > 0 && top_k < row.size ? static_cast<u32>(top_k) : 0u, top_ps[position],
                        min_ps[position], order == order_joint};
  const bool greedy = temperature == 0.0f;
  const float sharpness = fminf(kLog2E / temperature, kFloatMax);
  const Noise noise{seeds[position], offsets[position], seeds.shared ? RowTeam::index() : 0};

  summarise<RowTeam, THREADS, DEPTH>(row, !greedy && filters.needs_row_mass(), sharpness, scratch.summary);
  const bool leads = RowTeam::rank() == 0;
  if (!leads && (greedy || filters.has_top_k())) return;  // only proposals need the rest of the team

  const bool legal = temperature >= 0.0f && !isnan(filters.top_p) && !isnan(filters.min_p);
  const int token = legal ? draw(row, greedy, sharpness, filters, noise, scratch) : -1;
  if (leads && threadIdx.x == 0) {
    tokens[position] = max(token, 0);
    if (valid != nullptr) valid[position] = token >= 0 ? 1 : 0;
  }
}
