// The tokens of a row that are still in the running, as (ordered key of the value, token) pairs.
//
// They are read from the row, skipping the segments whose top is too low, until few enough are left to be
// listed in shared memory. They are visited in no particular order.
#pragma once

#include "kiln/select.cuh"
#include "row_team.cuh"
#include "summary.cuh"

namespace kiln::sampling {

struct Candidate {
  u32 key;
  int token;
};

struct CandidateScratch {
  u32 live_count;
  u32 list_count;
  u16 live_segments[kMaxSegments];
};

// The block's dynamic shared memory.
union ListScratch {
  static KILN_DEVICE ListScratch& own() {
    extern __shared__ Vector<u32> dynamic_shared[];
    return *reinterpret_cast<ListScratch*>(dynamic_shared);
  }

  Candidate list[LIST_CAPACITY];
  u64 cumulative_mass[kMaxSegments];  // of the proposals, which are all made before anything is listed
};
static_assert(LIST_CAPACITY >= kMaxSegments, "the config asks for the list's bytes alone");

// A bit for each value in this lane's slice of a tile that is at least `lowest`.
template <class Row>
KILN_OUTLINED u32 slice_hits(Row row, int start, float lowest) {
  const auto slice = row.load(start);
  u32 hits = 0;
#pragma unroll
  for (int i = 0; i < kSliceSize; ++i) hits |= slice[i] >= lowest ? 1u << i : 0u;
  return hits;
}

template <class Visit>
KILN_DEVICE void for_each_bit(u32 bits, Visit visit) {
#pragma unroll 1
  for (; bits != 0; bits &= bits - 1) visit(__ffs(static_cast<int>(bits)) - 1);
}

// Hits are read again, from the cache, so that `visit` is compiled once and not for each of a
// slice's places.
template <class Row, class Visit>
KILN_DEVICE void for_each_hit(const Row& row, int start, u32 hits, Visit visit) {
  for_each_bit(hits, [&](int i) {
    const int token = start + place_in_tile(i);
    visit(row[token], token);
  });
}

// Adds a tile's tokens from `floor` up to `count`, and calls `put(place, value, token)` for each if they fit.
template <u32 CAPACITY, class Row, class Put>
KILN_DEVICE void list_tile(const Row& row, int start, u32 floor, u32& count, Put put) {
  const u32 hits = slice_hits(row, start, from_ordered_key(floor));
  if (hits == 0) return;
  u32 place = atomicAdd(&count, static_cast<u32>(__popc(hits)));
  if (place + __popc(hits) <= CAPACITY)
    for_each_hit(row, start, hits, [&](float value, int token) { put(place++, value, token); });
}

template <class Visit>
KILN_DEVICE void for_each_tile_of(const StoredRow& row, int segment, Visit visit) {
  const int begin = segment * row.segment_size;
#pragma unroll 1
  for (int start = begin; start < begin + row.segment_size; start += kTileSize) visit(start);
}

// Who takes part in a look at the row. If the team does, each member has a share of the segments.
enum class By { kBlock, kTeam };

// Every thread of the block makes every call.
template <class Row>
class Candidates {
 public:
  KILN_DEVICE Candidates(const Row& row, const Summary& summary, CandidateScratch& scratch)
      : row_(row), summary_(summary), scratch_(scratch) {}

  KILN_DEVICE bool listed() const { return count_ <= LIST_CAPACITY; }
  KILN_DEVICE u32 count() const { return count_; }
  static KILN_DEVICE Candidate* list() { return ListScratch::own().list; }

  // Lists the tokens from `floor` up for the team's first member, if they fit. for_each() then sees none
  // lower.
  KILN_DEVICE void try_to_list(u32 floor, By by) {
    if (threadIdx.x == 0) scratch_.list_count = 0;
    for_each_tile(floor, by, [&](int start) {
      list_tile<LIST_CAPACITY>(
          row_, start, floor, scratch_.list_count,
          [&](u32 place, float value, int token) { list()[place] = {ordered_key(value), token}; });
    });
    __syncthreads();
    count_ = scratch_.list_count;
    by == By::kTeam ? join_lists() : __syncthreads();  // before another try resets it
  }

  KILN_DEVICE void drop_list() { count_ = ~0u; }

  // It may leave out those above `range`.
  template <class Visit>
  KILN_DEVICE void for_each(KeyRange range, Visit visit) const {
    if (!listed()) return for_each_in_row(range.low, visit);
    // A thread first marks its own, so that it does not sit out the turns of other lanes' candidates.
    static_assert(LIST_CAPACITY <= 32 * THREADS, "a word has a bit for each");
    u32 marks = 0;
#pragma unroll 4
    for (u32 i = 0, place = threadIdx.x; place < count_; ++i, place += THREADS)
      marks |= list()[place].key - range.low <= range.high - range.low ? 1u << i : 0u;
    for_each_bit(marks, [&](int i) { visit(Candidate{list()[i * THREADS + threadIdx.x]}); });
  }

  // Gives a group of lanes the start of each tile that may hold a value from `floor` up.
  template <class Visit>
  KILN_DEVICE void for_each_tile(u32 floor, By by, Visit visit) const {
    const int live = find_live_segments(from_ordered_key(floor), by);
#pragma unroll 1
    for (int i = threadIdx.x / kGroupLanes; i < live; i += THREADS / kGroupLanes)
      for_each_tile_of(row_, scratch_.live_segments[i], visit);
  }

 private:
  template <class Visit>
  KILN_DEVICE void for_each_in_row(u32 floor, Visit visit) const {
    for_each_tile(floor, By::kBlock, [&](int start) {
      for_each_hit(row_, start, slice_hits(row_, start, from_ordered_key(floor)),
                   [&](float value, int token) { visit(Candidate{ordered_key(value), token}); });
    });
  }

  // The other members append their lists to the first one's.
  KILN_DEVICE void join_lists() {
    RowTeam::publish_own();
    const u32 own = count_;
    const u32 of_lane =
        lane_index() < RowTeam::size() ? RowTeam::in_member(lane_index(), scratch_).list_count : 0;
    const u32 before = whole_wave(lane_index() < RowTeam::rank() ? of_lane : 0, Sum{});
    count_ = whole_wave(of_lane, Sum{});
    if (listed() && RowTeam::rank() != 0) {
      Candidate* const to = RowTeam::in_member(0, ListScratch::own()).list + before;
      block_for_each<THREADS>(static_cast<int>(own), [&](int i) { to[i] = list()[i]; });
    }
    RowTeam::sync();
  }

  KILN_DEVICE int find_live_segments(float lowest, By by) const {
    const int first = by == By::kTeam ? RowTeam::rank() : 0, step = by == By::kTeam ? RowTeam::size() : 1;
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

  const Row& row_;
  const Summary& summary_;
  CandidateScratch& scratch_;
  u32 count_ = ~0u;
};

}  // namespace kiln::sampling
