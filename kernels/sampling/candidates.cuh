// The tokens of a row that are still in the running, as (ordered key of the value, token) pairs.
//
// They are read from the row, skipping the segments whose top is too low, until few enough are left to be
// listed in shared memory. They are visited in no particular order.
#pragma once

#include "summary.cuh"

namespace kiln::sampling {

constexpr int kListCapacity = 2048;

struct Candidate {
  u32 key;
  int token;
};

struct CandidateScratch {
  u32 live_count;
  u32 list_count;
  u16 live_segments[kMaxSegments];
  union {
    Candidate list[kListCapacity];
    u64 cumulative_mass[kMaxSegments];  // of the proposals, which end before anything is listed
  };
};

// A bit for each value in this lane's slice of a tile that is at least `lowest`.
template <class Row>
KILN_OUTLINED u32 slice_hits(Row row, int start, float lowest) {
  const auto slice = row.load(start);
  u32 hits = 0;
#pragma unroll
  for (int i = 0; i < kSliceSize; ++i) hits |= slice[i] >= lowest ? 1u << i : 0u;
  return hits;
}

// Every thread of the block makes every call.
template <class Row, int THREADS>
class Candidates {
 public:
  KILN_DEVICE Candidates(const Row& row, const Summary& summary, CandidateScratch& scratch)
      : row_(row), summary_(summary), scratch_(scratch) {}

  KILN_DEVICE bool listed() const { return count_ <= kListCapacity; }
  KILN_DEVICE u32 count() const { return count_; }
  KILN_DEVICE const Candidate* list() const { return scratch_.list; }

  // Lists the tokens from `floor` up, if they fit. Until the next time, for_each() then sees none lower.
  KILN_DEVICE void try_to_list(u32 floor) {
    if (threadIdx.x == 0) scratch_.list_count = 0;
    for_each_in_row(floor, [&](Candidate candidate) {
      const u32 place = atomicAdd(&scratch_.list_count, 1u);
      if (place < kListCapacity) scratch_.list[place] = candidate;
    });
    __syncthreads();
    count_ = scratch_.list_count;
    __syncthreads();  // before another try resets it
  }

  template <class Visit>
  KILN_DEVICE void for_each(u32 floor, Visit visit) const {
    if (!listed()) return for_each_in_row(floor, visit);
    block_for_each<THREADS>(static_cast<int>(count_), [&](int i) {
      const Candidate candidate = scratch_.list[i];
      if (candidate.key >= floor) visit(candidate);
    });
  }

  // Gives a group of lanes the start of each tile that may hold a value from `floor` up, in this block's
  // share of the team's segments.
  template <class Team = kiln::Team<false>, class Visit>
  KILN_DEVICE void for_each_tile(u32 floor, Visit visit) const {
    const int live = find_live_segments(from_ordered_key(floor), Team::rank(), Team::size());
#pragma unroll 1
    for (int i = threadIdx.x / kGroupLanes; i < live; i += THREADS / kGroupLanes) {
      const int begin = scratch_.live_segments[i] * row_.segment_size;
#pragma unroll 1
      for (int start = begin; start < begin + row_.segment_size; start += kTileSize) visit(start);
    }
  }

 private:
  // Hits are read again, from the cache, so that `visit` is compiled once and not for each of a slice's
  // places.
  template <class Visit>
  KILN_DEVICE void for_each_in_row(u32 floor, Visit visit) const {
    for_each_tile(floor, [&](int start) {
#pragma unroll 1
      for (u32 hits = slice_hits(row_, start, from_ordered_key(floor)); hits != 0; hits &= hits - 1) {
        const int token = start + place_in_tile(__ffs(static_cast<int>(hits)) - 1);
        visit(Candidate{ordered_key(row_[token]), token});
      }
    });
  }

  KILN_DEVICE int find_live_segments(float lowest, int first, int step) const {
    if (threadIdx.x == 0) scratch_.live_count = 0;
    __syncthreads();
#pragma unroll 1
    for (int s = first + step * static_cast<int>(threadIdx.x); s < row_.segments; s += step * THREADS) {
      if (summary_.top[s] >= lowest)
        scratch_.live_segments[atomicAdd(&scratch_.live_count, 1u)] = static_cast<u16>(s);
    }
    __syncthreads();
    return static_cast<int>(scratch_.live_count);
  }

  Row row_;
  const Summary& summary_;
  CandidateScratch& scratch_;
  u32 count_ = ~0u;
};

}  // namespace kiln::sampling
