// Sampling without top-k, by rejection: draw from the whole row until a token passes the filters.
//
// A wave makes a proposal by choosing a segment from the summary and racing that segment's tokens. The
// summary also bounds the mass above a proposal from both sides, which settles most of them without
// another look at the row. Every member of the team makes the same proposals, so that all are there to share
// that look when one is needed.
#pragma once

#include "race.cuh"
#include "threshold.cuh"

namespace kiln::sampling {

constexpr int kMaxProposals = 32;

// Every thread of the team calls first_kept(), or none does.
template <class Row, int THREADS, class Team>
class Proposals {
 public:
  KILN_DEVICE Proposals(const Row& row, const Summary& summary, const Masses& masses, u64* cumulative)
      : row_(row), summary_(summary), masses_(masses), cumulative_(cumulative) {
    const int each = cdiv(row.segments, THREADS);
    const int begin = static_cast<int>(threadIdx.x) * each;
    const int end = min(begin + each, row.segments);
    u64 mine = 0;
#pragma unroll 1
    for (int s = begin; s < end; ++s) {
      mine += masses.to_mass(summary.weight[s] * masses.carried_from(summary.top[s]));
      cumulative[s] = mine;
    }
    const Prefix<u64> prefix = block_prefix_sum<THREADS>(mine);
#pragma unroll 1
    for (int s = begin; s < end; ++s) cumulative[s] += prefix.before;
    row_mass_ = prefix.total;
    __syncthreads();
  }

  KILN_DEVICE u64 row_mass() const { return row_mass_; }

  // The first proposal that passes, or -1. `floor` rises past each that fails, since no lower key can pass.
  KILN_DEVICE int first_kept(const Candidates<Row, THREADS>& candidates, const Filters& filters,
                             const Noise& noise, u32& floor) const {
    __shared__ Candidate batch[kBatch];
#pragma unroll 1
    for (int first = 0; first < kMaxProposals; first += kBatch) {
      if (wave_index() < kBatch) propose(noise, first + wave_index(), batch[wave_index()]);
      __syncthreads();
#pragma unroll 1
      for (int i = 0; i < kBatch; ++i) {
        const Candidate proposal = batch[i];
        if (proposal.key < floor) continue;
        const Verdict verdict = by_summary(proposal.key, filters);
        if (verdict == Verdict::kKept) return proposal.token;
        if (verdict == Verdict::kRefused) {
          floor = proposal.key + 1;
        } else if (const int kept = first_kept_by_row(batch, i, candidates, filters, floor); kept >= 0) {
          return batch[kept].token;
        }
      }
      __syncthreads();
    }
    return -1;
  }

 private:
  enum class Verdict { kKept, kRefused, kInDoubt };

  // How many are made at once, and how many share a look at the row, affects the speed alone.
  static constexpr int kBatch = THREADS / kWaveSize < 4 ? THREADS / kWaveSize : 4;
  static constexpr int kInALook = Team::kIsCluster ? 2 : 1;  // Some other GPUs would spill with two.

  // The first segment whose cumulative mass exceeds `point`: lanes split the range, and then split it again.
  KILN_DEVICE int segment_at(u64 point) const {
    constexpr int kStride = kMaxSegments / kWaveSize;
    const auto passed = [&](int s) { return s < row_.segments && cumulative_[s] <= point ? 1u : 0u; };
    const int base = kStride * static_cast<int>(whole_wave(passed((lane_index() + 1) * kStride - 1), Sum{}));
    u32 count = 0;
#pragma unroll
    for (int i = 0; i < kStride; i += kWaveSize) count += passed(base + i + lane_index());
    return base + static_cast<int>(whole_wave(count, Sum{}));
  }

  KILN_DEVICE void propose(const Noise& noise, u32 round, Candidate& result) const {
    // Each round has its own range of the noise, above the final race's: one index for the segment, then the
    // tokens'.
    const u32 indices = 1u << 31 | round << 24;
    const int begin = segment_at(__umul64hi(noise.bits(indices).low(), row_mass_)) * row_.segment_size;
    const int end = min(begin + row_.segment_size, row_.size);
    u64 best = 0;
    float best_value = 0.0f;
#pragma unroll 1
    for (int quad = begin + 4 * lane_index(); quad < end; quad += 4 * kWaveSize) {
      float values[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) values[i] = quad + i < end ? row_[quad + i] : -infinity();
      const RandomBits bits = noise.bits(indices + 1 + (quad - begin) / 4u);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const u64 entry = race_entry(race_score(masses_.log2_weight(values[i]), bits, i), quad + i);
        if (can_be_drawn(values[i]) && entry > best) {
          best = entry;
          best_value = values[i];
        }
      }
    }
    if (whole_wave(best, Max{}) == best) result = {ordered_key(best_value), winner(best)};
  }

  KILN_DEVICE Verdict by_summary(u32 key, const Filters& filters) const {
    const float value = from_ordered_key(key);
    if (!masses_.has_share_of_top(value, filters.least_share())) return Verdict::kRefused;
    if (!filters.has_top_p()) return Verdict::kKept;
    const u64 limit = filters.mass_limit(row_mass_);

    // Segments whose top is above the proposal hold at least that top above it, and at most all they have.
    u64 at_least = 0;
    u64 at_most = 0;
    block_for_each<THREADS>(row_.segments, [&](int s) {
      if (summary_.top[s] > value) {
        at_least += masses_.mass(summary_.top[s]);
        at_most += cumulative_[s] - (s > 0 ? cumulative_[s - 1] : 0);
      }
    });
    at_most = block_sum<THREADS>(at_most);
    if (at_most + (at_most >> 10) < limit) return Verdict::kKept;  // the margin covers the summary's rounding
    return block_sum<THREADS>(at_least) >= limit ? Verdict::kRefused : Verdict::kInDoubt;
  }

  // Settles top-p for the batch's proposal `first`, which passes min-p, and for the next few that are each
  // higher than all before. No others among them could be the first to pass. It returns that one, or -1.
  KILN_DEVICE int first_kept_by_row(const Candidate* batch, int first,
                                    const Candidates<Row, THREADS>& candidates, const Filters& filters,
                                    u32& floor) const {
    const auto next_higher = [&](int i) {
      int next = i + 1;
      while (next < kBatch && batch[next].key <= batch[i].key) ++next;
      return next < kBatch ? next : i;
    };
    float values[kInALook];
#pragma unroll
    for (int j = 0, i = first; j < kInALook; ++j, i = next_higher(i))
      values[j] = from_ordered_key(batch[i].key);

    u64 above[kInALook] = {};
    candidates.template for_each_tile<Team>(batch[first].key + 1, [&](int start) {
      const auto slice = row_.load(start);
#pragma unroll
      for (int j = 0; j < kInALook; ++j)
        above[j] += masses_.to_mass(
            slice.sum([&](float other) { return other > values[j] ? masses_.weight(other) : 0.0f; }));
    });
#pragma unroll 1
    for (int j = 0, i = first; j < kInALook && batch[i].key >= floor; ++j, i = next_higher(i)) {
      if (team_reduce<Team, THREADS>(above[0], Sum{}, 0ull) < filters.mass_limit(row_mass_)) return i;
      floor = batch[i].key + 1;
#pragma unroll
      for (int later = 1; later < kInALook; ++later) above[later - 1] = above[later];
    }
    return -1;
  }

  const Row& row_;
  const Summary& summary_;
  const Masses& masses_;
  const u64* cumulative_;
  u64 row_mass_;
};

}  // namespace kiln::sampling
