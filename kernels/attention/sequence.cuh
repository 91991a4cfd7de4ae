// Where a sequence's queries and keys lie, and which keys each query sees. Whatever the offsets, lengths and
// tables hold, the addresses here are within the tensors.
#pragma once

#include "kiln/wave.cuh"
#include "problem.cuh"

struct Span {
  KILN_DEVICE int size() const { return max(end - begin, 0); }
  KILN_DEVICE bool has(int i) const { return i >= begin && i < end; }

  // The tiles that it touches.
  template <int TILE>
  KILN_DEVICE Span tiles() const {
    return size() > 0 ? Span{static_cast<int>(static_cast<u32>(begin) / TILE),
                             static_cast<int>(cdiv<u32>(end, TILE))}
                      : Span{0, 0};
  }

  int begin;
  int end;
};

// A key's row in the cache. The page is as the table has it, so that nothing waits for it until it is used.
struct Place {
  KILN_DEVICE int page_within(const Problem& problem) const { return clamp(page, 0, problem.pages - 1); }

  // It is null for a key that is not wanted.
  KILN_DEVICE const KV* in(const Problem& problem, Cache cache, int kv_head) const {
    const KV* address = cache.data + page_within(problem) * cache.page_stride + row * cache.row_stride +
                        kv_head * cache.head_stride;
    return row >= 0 ? address : nullptr;
  }

  int page = 0;
  int row = -1;
};

// An offset or a length, as it was loaded. Nothing waits for the load until the value is used.
class Entry {
 public:
  Entry() = default;

  KILN_DEVICE Entry(kiln::Indices<const void> values, int i) {
    if (!values) return;
    const auto* words = static_cast<const int*>(values.data) + (i * values.stride << values.is_wide);
    low_ = words[0], high_ = words[values.is_wide];
  }

  KILN_DEVICE int within(kiln::Indices<const void> values, Span range, int otherwise) const {
    const bool fits = !values.is_wide || high_ == low_ >> 31;
    return !values     ? otherwise
           : fits      ? clamp(low_, range.begin, range.end)
           : high_ < 0 ? range.begin
                       : range.end;
  }

 private:
  int low_ = 0, high_ = 0;
};

// The rows of q before the first sequence and after the last count as two more sequences, with no keys.
struct Sequence {
  // All that the tensors say of one.
  struct Entries {
    static KILN_DEVICE Entries of(const Problem& problem, int number) {
      if (problem.sequences == 0) return {{problem.q_offsets, 0}};
      const int i = clamp(number, 0, problem.sequences - 1);
      return {{problem.q_offsets, min(number, i) + 1},
              {problem.kv_offsets, i},
              {problem.kv_offsets, i + 1},
              {problem.kv_starts, i},
              {problem.kv_lens, i}};
    }

    Entry q_end, kv_begin, kv_end, kv_start, kv_len;
  };

  static KILN_DEVICE Sequence of(const Problem& problem, int number, Span tokens, const Entries& entries) {
    Span room{entries.kv_begin.within(problem.kv_offsets, {0, problem.capacity}, 0), problem.capacity};
    room.end = entries.kv_end.within(problem.kv_offsets, room, room.end);
    room.begin += entries.kv_start.within(problem.kv_starts, {0, room.size()}, 0);
    const int keys = entries.kv_len.within(problem.kv_lens, {0, room.size()}, room.size());
    const bool is_real = Span{0, problem.sequences}.has(number);
    return {is_real ? number : -1, tokens.begin, tokens.size(), room.begin, is_real ? keys : 0};
  }

  // The last query stands at the last key.
  KILN_DEVICE int position(int query) const { return query + keys - queries; }

  // What any query from `first` to `last` sees.
  KILN_DEVICE Span seen_by(const Problem& problem, int first, int last) const {
    const int left = problem.window_left, right = problem.window_right;
    const int before = position(first), after = keys - 1 - position(last);
    return {left >= 0 && left < before ? before - left : 0,
            right >= 0 && right < after ? keys - (after - right) : keys};
  }

  KILN_DEVICE Place place(const Problem& problem, int key) const {
    const u32 x = first_key + key;
    if (problem.page_rows == 0) return {number, static_cast<int>(x)};  // Packed keys have only page 0.
    const u32 rows = problem.page_rows > 0 ? problem.page_rows : 1;
    return {problem.page_table[number * problem.table_stride + x / rows], static_cast<int>(x % rows)};
  }

  int number;
  int first_token;  // in q
  int queries;
  int first_key;  // in its page or its pages
  int keys;
};

// It goes through the sequences, one for each lane at a time.
struct SequenceCursor {
  KILN_DEVICE bool is_done(const Problem& problem) const { return token >= problem.tokens; }

  KILN_DEVICE Sequence::Entries fetch(const Problem& problem, int further = 0) const {
    return Sequence::Entries::of(problem, first + further + kiln::lane_index() - 1);
  }

  // Offsets count as their running maximum, so that no contents give one row to two sequences.
  KILN_DEVICE Sequence read(const Problem& problem, const Sequence::Entries& entries) const {
    const int i = first + kiln::lane_index();
    int end = entries.q_end.within(problem.q_offsets, {token, problem.tokens},
                                   min(i, problem.sequences) * problem.even_queries);
    end = kiln::wave_inclusive_scan(i <= problem.sequences ? end : problem.tokens, kiln::Max{});
    const int below = __shfl_up_sync(0xffffffffu, end, 1);
    return Sequence::of(problem, i - 1, {kiln::lane_index() == 0 ? token : below, end}, entries);
  }

  KILN_DEVICE void pass(const Sequence& own) {
    first += kiln::kWaveSize;
    token = kiln::shuffle(own.first_token + own.queries, kiln::kWaveSize - 1);
  }

  int first;
  int token;
};

// Rows of a sequence's matrix of queries for one key head. A query has a row for each of the heads that
// share the key head, so that keys and values are read once for all of them.
struct Rows {
  // Rows past the end stand for the last.
  KILN_DEVICE int query(const Problem& problem, int row) const {
    return static_cast<u32>(first + min(row, count - 1)) / problem.group;
  }
  KILN_DEVICE int token(const Problem& problem, int row) const { return first_token + query(problem, row); }
  KILN_DEVICE int head(const Problem& problem, int row) const {
    return kv_head * problem.group + static_cast<u32>(first + min(row, count - 1)) % problem.group;
  }

  // It is null past the end.
  template <class Element>
  KILN_DEVICE Element* in(const Problem& problem, Heads<Element> tensor, int row) const {
    return row < count ? tensor.at(token(problem, row), head(problem, row)) : nullptr;
  }

  int first_token;  // the sequence's
  int kv_head;
  int first;
  int count;
};
