// The forward and backward computations, as passes of one form.
//
// A pass keeps TILE_M tokens as its rows, and visits the tokens paired with them, TILE_N columns at a time.
// The rows are queries and the columns keys, or the other way round. Each side has a `feature` of Dqk (q or
// k) and a `payload` of Dv (dout or v). With S the biased products of features, a pass sums either or both
// of:
//
//     values:     silu(S) x the columns' payloads                                   out, dv
//     gradients:  silu'(S) * (products of payloads) x the columns' features         dq, dk
//
// Computing S again in each pass spares dq any atomics, so all three gradients repeat bit for bit.
#pragma once

#include "sequence.cuh"

template <class Element>
struct Jagged {
  KILN_DEVICE Element* at(int token, int head) const {
    return data + token * token_stride + head * head_stride;
  }

  Element* data;
  i64 token_stride;
  i64 head_stride;
};

// A member that only one direction's Call has is named only where it is used.
#define HSTU_TENSOR(Element, name)                             \
  template <class AnyCall>                                     \
  KILN_DEVICE Jagged<Element> name##_of(const AnyCall& call) { \
    return {call.name, call.name##_token, call.name##_head};   \
  }
HSTU_TENSOR(const T, q)
HSTU_TENSOR(const T, k)
HSTU_TENSOR(const T, v)
HSTU_TENSOR(const T, dout)
HSTU_TENSOR(T, out)
HSTU_TENSOR(T, dq)
HSTU_TENSOR(T, dk)
HSTU_TENSOR(T, dv)
#undef HSTU_TENSOR

enum class Side { kQueries, kKeys };

template <Side SIDE>
struct Tokens {
  static KILN_DEVICE int start(const Sequence& sequence) {
    return SIDE == Side::kQueries ? sequence.query_start : sequence.start;
  }

  static KILN_DEVICE Jagged<const T> features(const Call& call) {
    return SIDE == Side::kQueries ? q_of(call) : k_of(call);
  }

  template <class AnyCall>
  static KILN_DEVICE Jagged<const T> payloads(const AnyCall& call) {
    if constexpr (SIDE == Side::kQueries)
      return dout_of(call);
    else
      return v_of(call);
  }
};

template <int NUMBER, Side ROWS, bool SUMS_VALUES, bool SUMS_GRADIENTS>
struct PassOf {
  static constexpr int kNumber = NUMBER;  // among its module's
  static constexpr bool kRowsAreKeys = ROWS == Side::kKeys;
  static constexpr bool kSumsValues = SUMS_VALUES;
  static constexpr bool kSumsGradients = SUMS_GRADIENTS;
  static constexpr bool kSumsTables = SUMS_GRADIENTS && !kRowsAreKeys && GRADIENT_COPIES > 0;
  static constexpr bool kRuns = BACKWARD == (kRowsAreKeys || SUMS_GRADIENTS) && (NUMBER < 2 || !FUSES_DV);

  using Rows = Tokens<ROWS>;
  using Columns = Tokens<kRowsAreKeys ? Side::kQueries : Side::kKeys>;
};

using OutPass = PassOf<0, Side::kQueries, true, false>;
using DqPass = PassOf<0, Side::kQueries, false, true>;
using DkPass = PassOf<1, Side::kKeys, FUSES_DV, true>;
using DvPass = PassOf<2, Side::kKeys, true, false>;
constexpr int kMostPasses = 3;

// For a member that only some passes have room for.
template <bool NEEDED, class Type>
struct OnlyIf {
  Type only;
};
template <class Type>
struct OnlyIf<false, Type> {};

// A thread's part of a tile, as the matrix instructions lay out their sums. Each 32 threads have 16 rows, and
// element i of a thread is in one of its two, `half(i)`, and in column(i).
struct Fragment {
  static KILN_DEVICE constexpr int half(int i) { return i / 2 % 2; }
  static KILN_DEVICE constexpr int step(int i) { return i / 4 * 8 + i % 2; }

  static KILN_DEVICE int row(int half) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + half * 8; }
  static KILN_DEVICE int column(int i) { return threadIdx.x % 4 * 2 + step(i); }
};

constexpr int kPairs = TILE_N / 2;  // of a row and a column, that a thread has in one tile
using PairValues = float[kPairs];
