// Top-k with a small k, which is the usual case. Its time is that of a chain of dependent instructions, so it
// takes as few as it can: it ranks keys by comparing each with all the others, and has no histograms.
//
// 1. The segments are dealt out to kRanked groups. The k-th largest of the groups' tops is a floor, from
//    which up there are k tokens or a few more.
// 2. Those are listed and ranked, and their masses are summed by rank.
// 3. One wave takes running sums of those, which show the ranks that the filters keep, and picks the winner.
#pragma once

#include "candidates.cuh"
#include "request.cuh"

namespace kiln::sampling {

// So many lanes share the comparisons of one key.
constexpr int kRankLanes = 4;
constexpr int kRanked = THREADS / kRankLanes;

// A larger one would often leave more than kRanked tokens.
KILN_DEVICE bool has_small_k(const Request& request, int segments) {
  return !request.greedy && request.filters.top_k - 1 < static_cast<u32>(min(kRanked, segments) / 2);
}

// Lives in shared memory. Every thread of the block makes every call.
class SmallK {
 public:
  // Before a barrier.
  KILN_DEVICE void clear() {
    if (threadIdx.x < kRanked) values_[threadIdx.x] = -infinity(), mass_at_[threadIdx.x] = {};
    if (threadIdx.x == 0) count_ = live_count_ = 0;
  }

  // Returns the span from the floor to the row's top. It is empty (low > high) if nothing can be drawn.
  KILN_DEVICE KeyRange find_floor(const Summary& summary, int segments, u32 k) {
    float top = -infinity();
    for_own_segments(segments, [&](int, int s) { top = fmaxf(top, summary.top[s]); });
    const u32 key = ordered_key(wave_reduce<kRankLanes>(top, Max{}));
    // A key's first bits and the group's number make a normal float, and no two of those tie.
    const u32 first_bits = key / (4 * kRanked);
    const float distinct = bit_cast<float>(0x20000000 + first_bits * kRanked + own());
    const u32 of_wave = whole_wave(key, Max{});
    if (speaks()) of_groups_[own()] = distinct;
    if (lane_index() == 0) of_waves_[wave_index()] = of_wave;
    __syncthreads();
    const u32 highest = whole_wave(of_waves_[lane_index() % kWaves], Max{});
    if (count_above(of_groups_, distinct) == k - 1 && speaks())
      floor_ = max(first_bits * (4 * kRanked), kLowestKey);
    __syncthreads();
    return {floor_, highest};
  }

  // Returns whether they fit.
  template <class Row>
  KILN_DEVICE bool list(const Row& row, const Summary& summary, u32 floor) {
    u32 live = 0;
    for_own_segments(row.segments, [&](int turn, int s) {
      live |= summary.top[s] >= from_ordered_key(floor) ? 1u << turn : 0u;
    });
    u32 next = live != 0 ? atomicAdd(&live_count_, static_cast<u32>(__popc(live))) : 0;
    if (next + __popc(live) <= kRanked)
      for_each_bit(live, [&](int turn) { live_[next++] = own_segment(turn); });
    __syncthreads();
    if (live_count_ > kRanked) return false;
#pragma unroll 1
    for (u32 i = threadIdx.x / kGroupLanes; i < live_count_; i += THREADS / kGroupLanes) {
      for_each_tile_of(row, live_[i], [&](int start) {
        list_tile<kRanked>(row, start, floor, count_, [&](u32 place, float value, int token) {
          values_[place] = value, tokens_[place] = token;
        });
      });
    }
    __syncthreads();
    return count_ <= kRanked;
  }

  // Only the first wave learns the token. `row_mass` is read only if the filters need it.
  KILN_DEVICE int race(const Masses& masses, const Request& request, u64 row_mass) {
    // The noise takes as long as the ranking, so it is left to the last waves, which seldom have any of that.
    if (const u32 i = THREADS - 1 - threadIdx.x; i < count_)
      entries_[i] = request.entry_of(values_[i], tokens_[i], masses);
    if (static_cast<u32>(wave_index() * kWaveSize / kRankLanes) < count_) {
      const float value = values_[own()];
      const u32 rank = count_above(values_, value);
      if (speaks() && own() < count_) ranks_[own()] = rank, mass_at_[rank].add(masses.mass(value));
    }
    __syncthreads();
    if (wave_index() != 0) return 0;
    const u32 kept = kept_ranks(request.filters, row_mass);
    u64 best = 0;
#pragma unroll
    for (u32 first = 0; first < kRanked; first += kWaveSize) {
      if (const u32 i = first + lane_index(); i < count_ && ranks_[i] < kept) best = max(best, entries_[i]);
    }
    return winner(whole_wave(best, Max{}));
  }

 private:
  static constexpr int kWaves = THREADS / kWaveSize;

  static KILN_DEVICE u32 own() { return threadIdx.x / kRankLanes; }
  static KILN_DEVICE bool speaks() { return threadIdx.x % kRankLanes == 0; }
  static KILN_DEVICE int own_segment(int turn) {
    return turn * THREADS + threadIdx.x % kRankLanes * kRanked + own();
  }

  template <class Visit>
  static KILN_DEVICE void for_own_segments(int segments, Visit visit) {
#pragma unroll
    for (int turn = 0; turn < kMaxSegments / THREADS; ++turn) {
      if (own_segment(turn) < segments) visit(turn, own_segment(turn));
    }
  }

  // In floats, which take two instructions for each where integers take three.
  static KILN_DEVICE u32 count_above(const float (&values)[kRanked], float value) {
    float above[4] = {};
#pragma unroll
    for (int first = 0; first < kRanked / 4; first += kRankLanes) {
      const auto others = reinterpret_cast<const Vector<float>*>(values)[first + threadIdx.x % kRankLanes];
#pragma unroll
      for (int i = 0; i < 4; ++i) above[i] += others[i] > value ? 1.0f : 0.0f;
    }
    return round_product(wave_reduce<kRankLanes>((above[0] + above[1]) + (above[2] + above[3]), Sum{}), 1.0f);
  }

  // How many of the first ranks pass top-k and top-p. Tied tokens share the first of their ranks. By one
  // wave.
  KILN_DEVICE u32 kept_ranks(const Filters& filters, u64 row_mass) const {
    if (!filters.has_top_p()) return filters.top_k;
    constexpr int kEach = cdiv(kRanked / 2, kWaveSize);
    const u32 first = lane_index() * kEach;
    u64 before[kEach];
    u64 sum = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      before[i] = sum, sum += first + i < filters.top_k ? mass_at_[first + i].get() : 0;
    const u64 limit = filters.mass_limit(filters.needs_row_mass() ? row_mass : whole_wave(sum, Sum{}));
    const u64 earlier = wave_inclusive_sum(sum) - sum;
    u32 kept = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) kept += first + i < filters.top_k && earlier + before[i] < limit ? 1 : 0;
    return whole_wave(kept, Sum{});
  }

  alignas(16) float of_groups_[kRanked];
  alignas(16) float values_[kRanked];  // and then -inf
  int tokens_[kRanked];
  u32 ranks_[kRanked];
  u64 entries_[kRanked];
  Bin<u64> mass_at_[kRanked];  // each rank
  u16 live_[kRanked];          // segments
  u32 of_waves_[kWaves];
  u32 floor_;
  u32 live_count_;
  u32 count_;
};

}  // namespace kiln::sampling
