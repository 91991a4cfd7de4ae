// Sampling without top-k, by rejection: draw from the whole row until a token passes the filters.
//
// A wave makes a proposal by choosing a segment from the summary and racing that segment's tokens. The
// summary also bounds the mass above a proposal from both sides, which settles most of them without
// another look at the row. Every member of the team makes the same proposals, so that all are there to share
// that look when one is needed.
//
// A small nucleus of a flat row would take many looks. There all the proposals are made at once, and are
// judged by a list of the row's highest tokens.
#pragma once

#include "race.cuh"
#include "threshold.cuh"

namespace kiln::sampling {

constexpr int kMaxProposals = 32;

// Something for each of a few proposals.
template <class Value, int COUNT>
struct ForEachProposal {
  KILN_DEVICE ForEachProposal operator+(ForEachProposal other) const {
#pragma unroll
    for (int j = 0; j < COUNT; ++j) other.of[j] += of[j];
    return other;
  }

  Value of[COUNT];
};

// A look at the row, which gives this thread's share of the mass above each of the values. The first is the
// lowest. Slices are summed in f32, and these sums have the last word on top-p: a quicker way to a verdict
// must agree with them, or a seed would draw another token.
template <int COUNT, class Row>
KILN_DEVICE ForEachProposal<u64, COUNT> masses_above(const float (&values)[COUNT], const Row& row,
                                                     const Candidates<Row>& candidates, const Masses& masses,
                                                     By by) {
  ForEachProposal<u64, COUNT> above = {};
  candidates.for_each_tile(ordered_key(values[0]) + 1, by, [&](int start) {
    const auto sums = sum_over(row.load(start), [&](float other) {
      const float weight = masses.weight(other);
      ForEachProposal<float, COUNT> terms;
#pragma unroll
      for (int j = 0; j < COUNT; ++j) terms.of[j] = other > values[j] ? weight : 0.0f;
      return terms;
    });
#pragma unroll
    for (int j = 0; j < COUNT; ++j) above.of[j] += masses.to_mass(sums.of[j]);
  });
  return above;
}

// Every thread of the team calls first_kept(), or none does.
template <class Row>
class Proposals {
 public:
  // It sets `row_mass`, in shared memory.
  KILN_DEVICE Proposals(const Row& row, const Summary& summary, const Masses& masses, u64& row_mass)
      : row_(row), summary_(summary), masses_(masses), row_mass_(row_mass) {
    const int each = cdiv(row.segments, THREADS);
    const int begin = static_cast<int>(threadIdx.x) * each;
    const int end = min(begin + each, row.segments);
    u64 mine = 0;
#pragma unroll 1
    for (int s = begin; s < end; ++s) {
      mine += summary.mass(s, masses);
      cumulative_[s] = mine;
    }
    const Prefix<u64> prefix = block_prefix_sum<THREADS>(mine);
#pragma unroll 1
    for (int s = begin; s < end; ++s) cumulative_[s] += prefix.before;
    if (threadIdx.x == 0) row_mass = prefix.total;
    __syncthreads();
  }

  // A guess at the number of tokens in a small nucleus of a flat row, or 0 in any other case. A
  // nucleus with the mass of the segments' tops has about as many tokens as those, and its further ones are
  // lighter. The guess errs upwards, as far as leaves the list room for a floor's margin.
  KILN_DEVICE u32 size_of_flat_nucleus(const Filters& filters) const {
    if (filters.top_p >= 0.5f) return 0;
    u64 of_tops = 0;
    block_for_each<THREADS>(row_.segments, [&](int s) { of_tops += masses_.mass(summary_.top[s]); });
    of_tops = block_sum<THREADS>(of_tops);
    const float multiple =
        __fdividef(static_cast<float>(filters.mass_limit(row_mass_)), static_cast<float>(of_tops));
    const float tokens = multiple * (1.0f + 0.35f * multiple) * row_.segments;
    const bool is_flat = of_tops < row_mass_ / 4 && multiple <= 2.5f && tokens <= LIST_CAPACITY;
    return is_flat ? min(static_cast<u32>(tokens) + 1, LIST_CAPACITY * 3u / 4) : 0;
  }

  // The first proposal that passes, or -1. `floor` rises past each that fails, since no lower key can pass.
  // Unless it `judges` them, it only leaves them all in `made`.
  KILN_DEVICE int first_kept(const Candidates<Row>& candidates, const Filters& filters, const Noise& noise,
                             bool judges, Candidate (&made)[kMaxProposals], u32& floor) const {
    const int at_once = judges ? kBatch : THREADS / kWaveSize;
#pragma unroll 1
    for (int first = 0; first < kMaxProposals; first += at_once) {
      Candidate* const batch = made + first;
      if (wave_index() < at_once) propose(noise, first + wave_index(), batch[wave_index()]);
      __syncthreads();
#pragma unroll 1
      for (int i = 0; judges && i < kBatch; ++i) {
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
    }
    return -1;
  }

 private:
  enum class Verdict { kKept, kRefused, kInDoubt };

  // How many are made at once, and how many share a look at the row, affects the speed alone.
  static constexpr int kBatch = THREADS / kWaveSize < 4 ? THREADS / kWaveSize : 4;
  static constexpr int kInALook = RowTeam::kIsCluster ? 2 : 1;  // Some other GPUs would spill with two.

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
  KILN_DEVICE int first_kept_by_row(const Candidate* batch, int first, const Candidates<Row>& candidates,
                                    const Filters& filters, u32& floor) const {
    const auto next_higher = [&](int i) {
      int next = i + 1;
      while (next < kBatch && batch[next].key <= batch[i].key) ++next;
      return next < kBatch ? next : i;
    };
    float values[kInALook];
#pragma unroll
    for (int j = 0, i = first; j < kInALook; ++j, i = next_higher(i))
      values[j] = from_ordered_key(batch[i].key);

    auto above = masses_above(values, row_, candidates, masses_, By::kTeam);
#pragma unroll 1
    for (int j = 0, i = first; j < kInALook && batch[i].key >= floor; ++j, i = next_higher(i)) {
      if (team_reduce<RowTeam, THREADS>(above.of[0], Sum{}, 0ull) < filters.mass_limit(row_mass_)) return i;
      floor = batch[i].key + 1;
#pragma unroll
      for (int later = 1; later < kInALook; ++later) above.of[later - 1] = above.of[later];
    }
    return -1;
  }

  const Row& row_;
  const Summary& summary_;
  const Masses& masses_;
  const u64& row_mass_;
  u64* cumulative_ = ListScratch::own().cumulative_mass;
};

// As Proposals::first_kept(), for proposals that are all made, and by one block. The candidates have been
// listed from `floor` up, if they fit. That floor is a guess: unless the list holds the nucleus, it is
// dropped, and `floor` starts again from the lowest key.
template <class Row>
KILN_DEVICE int first_kept_by_list(const Candidate (&made)[kMaxProposals], const Row& row,
                                   Candidates<Row>& candidates, const Masses& masses, const Filters& filters,
                                   u64 row_mass, u32& floor) {
  const u64 limit = filters.mass_limit(row_mass);
  // The list's sums and a look's have under 64 roundings between them, and a look drops fractions of a unit.
  const u64 doubt = (limit >> 18) + row.size;
  const auto listed_mass_from = [&](u32 lowest) {
    float sum = 0.0f;
#pragma unroll 4
    for (u32 place = threadIdx.x; place < candidates.count(); place += THREADS) {
      const u32 key = candidates.list()[place].key;
      sum += key >= lowest ? masses.weight(from_ordered_key(key)) : 0.0f;
    }
    return masses.to_mass(block_sum<THREADS>(sum));
  };
  if (!candidates.listed() || listed_mass_from(floor) < limit + doubt) {
    candidates.drop_list();
    floor = kLowestKey;
  }

  const u32 own_key = made[lane_index() % kMaxProposals].key;
  const bool has_share = masses.has_share_of_top(from_ordered_key(own_key), filters.least_share());
#pragma unroll 1
  while (const u64 left = ballot(has_share && own_key >= floor)) {
    const Candidate proposal = made[first_lane(left)];
    u64 above = candidates.listed() ? listed_mass_from(proposal.key + 1) : limit;
    if (above + doubt >= limit && above < limit + doubt) {
      const float value[] = {from_ordered_key(proposal.key)};
      above = block_sum<THREADS>(masses_above(value, row, candidates, masses, By::kBlock).of[0]);
    }
    if (above < limit) return proposal.token;
    floor = proposal.key + 1;
  }
  return -1;
}

}  // namespace kiln::sampling
