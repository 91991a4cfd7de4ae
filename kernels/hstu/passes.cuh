// The forward and backward computations, as passes of one form.
//
// A pass keeps TILE_M tokens as its rows, and visits the tokens paired with them, TILE_N columns at a time.
// The rows are queries and the columns keys, or the other way round. Each side has a tensor of width Dqk,
// called `qk` (q or k), and one of width Dv, called `v` (dout or v). With S the biased products of the two
// sides' qk, a pass sums either or both of:
//
//     values:     silu(S) x the columns' v                                        out, dv
//     gradients:  silu'(S) * (products of the two sides' v) x the columns' qk     dq, dk
//
// Computing S again in each pass spares dq any atomics, so all three gradients repeat bit for bit.
#pragma once

#include "kiln/size.cuh"
#include "kiln/tile/global.cuh"
#include "kiln/tile/mma.cuh"
#include "sequence.cuh"

KILN_DEVICE int heads_of(const Call& call) { return KILN_SIZE(FIXED_H, call.H); }

// The tiles have room for QK_WIDTH and V_WIDTH, which in the generic form are more than these.
KILN_DEVICE int qk_size(const Call& call) { return KILN_SIZE(FIXED_DQK, call.Dqk); }
KILN_DEVICE int v_size(const Call& call) { return KILN_SIZE(FIXED_DV, call.Dv); }

template <class Element>
struct Jagged {
  KILN_DEVICE Element* at(int token, int head) const {
    return data + token * token_stride + head * head_stride;
  }

  // One head of a sequence's tokens from `first` on. The sequence begins at `start`.
  KILN_DEVICE kiln::GlobalTile<Element> tile(int start, const Sequence& sequence, int first, int head,
                                             int width) const {
    return {at(start + first, head), token_stride, sequence.length - first, width};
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

  static KILN_DEVICE Jagged<const T> qk(const Call& call) {
    return SIDE == Side::kQueries ? q_of(call) : k_of(call);
  }

  template <class AnyCall>
  static KILN_DEVICE Jagged<const T> v(const AnyCall& call) {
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

// Scalar products use NVIDIA's layout too, so that each thread of every variant has two rows.
using Unit =
    kiln::Conditional<WARPGROUPS, kiln::Warpgroup,
                      kiln::Conditional<TENSOR_CORES, kiln::Wave, kiln::Scalars<kiln::QuadLayout<32>, 1>>>;

// A unit's rows of a tile.
template <int COLUMNS>
using UnitTile = kiln::RegTile<float, Unit::Layout::kRows, COLUMNS, Unit::Layout>;

// A value for each pair of a row and a column.
using PairValues = UnitTile<TILE_N>;
constexpr int kPairs = PairValues::kCount;

// Where a thread's pairs lie in the block's tile. Value i is in the upper or the lower of its rows, slot(i).
struct Fragment : Unit::Layout {
  static KILN_DEVICE int row(int slot) { return Unit::Layout::row(slot, threadIdx.x); }
  static KILN_DEVICE int column(int i) { return PairValues::column(i); }
  static KILN_DEVICE int first_row_of_unit() { return threadIdx.x / kThreads * kRows; }
};

// The operands of the variants that have tensor cores.
using RowQk = kiln::SharedTile<T, TILE_M, QK_WIDTH>;
using RowV = kiln::SharedTile<T, TILE_M, V_WIDTH>;
using ColumnQk = kiln::SharedTile<T, TILE_N, QK_WIDTH>;
using ColumnV = kiln::SharedTile<T, TILE_N, V_WIDTH>;
