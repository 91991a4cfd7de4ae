// One sequence: its tokens, their positions, and which of them see each other.
#pragma once

#include "kiln/math.cuh"

using kiln::clamp;
using kiln::i64;
using kiln::u32;
using kiln::u64;

struct Span {
  KILN_DEVICE bool is_empty() const { return begin >= end; }

  int begin;
  int end;
};

// A template, since only the forward pass's Call has the member.
template <class AnyCall>
KILN_DEVICE int last_queries_of(const AnyCall& call) {
  if constexpr (BACKWARD)
    return 0;
  else
    return call.last_queries;
}

// Whatever the offsets hold, these lie within the tensors.
KILN_DEVICE Span tokens_of(const Call& call, int number) {
  const i64 begin = clamp<i64>(call.seq_offsets[number], 0, call.L);
  return {static_cast<int>(begin), static_cast<int>(clamp<i64>(call.seq_offsets[number + 1], begin, call.L))};
}

// Tokens are counted from the sequence's start. Those up to `shift` are the context, and share position 0.
// The targets come last, and share `last_position`.
struct alignas(16) Sequence {
  static KILN_DEVICE Sequence read(const Call& call, int number) {
    const Span tokens = tokens_of(call, number);
    const int length = min(tokens.end - tokens.begin, call.max_seq_len);
    const int targets = call.num_targets != nullptr
                            ? clamp<i64>(call.num_targets[number * call.num_targets_stride], 0, length)
                            : 0;
    const int shift = clamp(call.contextual_seq_len - 1, 0, length);
    const int queries = last_queries_of(call);
    return {.number = number,
            .start = tokens.begin,
            .length = length,
            .first_query = queries > 0 ? max(length - queries, 0) : 0,
            .query_start = queries > 0 ? (number + 1) * queries - length : tokens.begin,
            .shift = shift,
            .last_position = max(length - shift - targets, 0),
            .window = call.max_attn_len > 0 ? min(call.max_attn_len, length) : length,
            .narrow_times = nullptr,
            .has_context = call.contextual_seq_len > 0};
  }

  KILN_DEVICE int position(int token) const { return clamp(token - shift, 0, last_position); }
  KILN_DEVICE int first_target() const { return shift + last_position; }

  // Those that have consecutive positions, and any past the end that follow them.
  KILN_DEVICE Span consecutive_tokens() const {
    return {shift, length <= first_target() + 1 ? 0x7fffffff : first_target() + 1};
  }

  // The tokens at earlier positions, as far as the window reaches.
  KILN_DEVICE Span earlier_than(int token) const {
    const int own = position(token);
    if (own == 0) return {0, 0};
    return {own > window ? own - window + shift : 0, own + shift};
  }

  // Those at later ones. They see it, and unless attention is causal it sees them too.
  KILN_DEVICE Span later_than(int token) const {
    const int own = position(token);
    if (own == last_position) return {0, 0};
    return {own + shift + 1, own + window < last_position ? own + window + shift + 1 : length};
  }

  // What it sees even if attention is causal, besides itself.
  KILN_DEVICE Span keys_seen_by(int query) const {
    if (position(query) == 0) return {0, has_context && last_position > 0 ? first_target() : 0};
    return earlier_than(query);
  }

  KILN_DEVICE Span context_that_sees(int key) const {
    return {0, has_context && position(key) < last_position ? shift + 1 : 0};
  }

  int number;
  int start;  // in k and v
  int length;
  int first_query;  // that is computed
  int query_start;  // where token 0 would be in q
  int shift;
  int last_position;
  int window;
  const u32* narrow_times;  // in the workspace, if they are narrow: see buckets.cuh
  bool has_context;
};
