// Where a sequence's queries and keys lie, and which keys each query sees. Whatever the offsets, lengths and
// tables hold, the addresses here are within the tensors.
#pragma once

#include "problem.cuh"

struct Span {
  KILN_DEVICE int size() const { return max(end - begin, 0); }
  KILN_DEVICE bool has(int i) const { return i >= begin && i < end; }

  // The tiles that it touches.
  template <int TILE>
  KILN_DEVICE Span tiles() const {
    return size() > 0 ? Span{begin / TILE, cdiv(end, TILE)} : Span{0, 0};
  }

  int begin;
  int end;
};

// A key's row in the cache. The page is as the table has it, so that nothing waits for it until it is used.
struct Place {
  // It is null for a key that is not wanted.
  KILN_DEVICE const KV* in(const Problem& problem, Cache cache, int kv_head) const {
    const KV* address = cache.data + clamp(page, 0, problem.pages - 1) * cache.page_stride +
                        row * cache.row_stride + kv_head * cache.head_stride;
    return row >= 0 ? address : nullptr;
  }

  int page = 0;
  int row = -1;
};

// The rows of q before the first sequence and after the last count as two more sequences, with no keys.
struct Sequence {
  static KILN_DEVICE Sequence read(const Problem& problem, int number, Span tokens) {
    if (number < 0 || number >= problem.sequences) return {-1, tokens.begin, tokens.size(), 0, 0};
    const auto within = [&](kiln::Indices<const void> values, int i, Span range, int otherwise) {
      return values ? static_cast<int>(clamp<i64>(values.at(i), range.begin, range.end)) : otherwise;
    };
    Span room{within(problem.kv_offsets, number, {0, problem.capacity}, 0), problem.capacity};
    room.end = within(problem.kv_offsets, number + 1, room, room.end);
    room.begin += within(problem.kv_starts, number, {0, room.size()}, 0);
    return {number, tokens.begin, tokens.size(), room.begin,
            within(problem.kv_lens, number, {0, room.size()}, room.size())};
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
    if constexpr (PAGE_ROWS == 0) return {number, static_cast<int>(x)};  // Packed keys have only page 0.
    constexpr u32 kRows = PAGE_ROWS > 0 ? PAGE_ROWS : 1;
    return {problem.page_table[number * problem.table_stride + x / kRows], static_cast<int>(x % kRows)};
  }

  int number;
  int first_token;  // in q
  int queries;
  int first_key;  // in its page or its pages
  int keys;
};

// Rows of a sequence's matrix of queries for one key head. A query has a row for each of the GROUP heads that
// share the key head, so that keys and values are read once for all of them.
struct Rows {
  // Rows past the end stand for the last.
  KILN_DEVICE int query(int row) const { return static_cast<u32>(first + min(row, count - 1)) / GROUP; }
  KILN_DEVICE int token(int row) const { return first_token + query(row); }
  KILN_DEVICE int head(int row) const {
    return kv_head * GROUP + static_cast<u32>(first + min(row, count - 1)) % GROUP;
  }

  // It is null past the end.
  template <class Element>
  KILN_DEVICE Element* in(Heads<Element> tensor, int row) const {
    return row < count ? tensor.at(token(row), head(row)) : nullptr;
  }

  int first_token;  // the sequence's
  int kv_head;
  int first;
  int count;
};
