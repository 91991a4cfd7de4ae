// few.cu's rows for the weights that pack_w4 makes. A lane's piece is 16 bytes of them.
#pragma once

#include "kiln/four_bits.cuh"
#include "kiln/math.cuh"

template <int TERMS, int OUTPUTS, int PARTS_EACH>
struct PackedRows {
  static constexpr u32 kGroupsAPiece = GROUP > 0 && GROUP < PIECE ? 2 : 1;

  struct Piece {
    kiln::Vector<kiln::u8> codes;
    S scales[kGroupsAPiece];
    u32 zero;
  };

  // Past the end of a row it gives weights of zero.
  KILN_DEVICE Piece load(int i, u32 k) const {
    if (k >= length) return {};
    const u32 rows = kiln::padded_for_packing(numbers.outputs * PARTS_EACH),
              columns = kiln::padded_for_packing(length);
    const u32 in_group = GROUP > 0 ? GROUP : columns;
    const i64 group = (expert * kiln::cdiv(columns, in_group) + k / in_group) * rows + numbers[i];
    Piece piece{kiln::Vector<kiln::u8>::load(packed + (expert * rows + numbers[i]) * (columns / 2) + k / 2)};
    piece.zero = kind == kind_int4 && zeros != nullptr ? zeros[group] : kiln::kUsualZeroPoint;
#pragma unroll
    for (u32 j = 0; j < kGroupsAPiece; ++j) piece.scales[j] = scales[group + j * rows];
    return piece;
  }

  KILN_DEVICE void add(const Terms& terms, const Piece (&pieces)[ROWS], float (&sums)[ROWS]) const {
#pragma unroll
    for (int k = 0; k < PIECE; k += 2) {
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        const kiln::FourBitDecoder<static_cast<kiln::FourBits>(kind), X, S> decode(
            pieces[i].scales[k * kGroupsAPiece / PIECE], pieces[i].zero);
        const kiln::Vector<X, 2> pair{{decode(pieces[i].codes.words[k / 2 % 4], k / 8)}};
        sums[i] = fmaf(terms[k + 1], pair[1], fmaf(terms[k], pair[0], sums[i]));
      }
    }
  }

  i64 expert;
  RowNumbers<OUTPUTS, PARTS_EACH> numbers;
  kiln::Size<TERMS> length;
  const kiln::u8* packed;
  const S* scales;
  const kiln::u8* zeros;
};

KILN_DEVICE PackedRows<FIXED_H, FIXED_I, PARTS> gate_up_rows(const Call& call, i64 expert,
                                                             GateUpNumbers numbers, const X*) {
  return {expert,
          numbers,
          h_of(call),
          call.gate_up_packed,
          call.gate_up_packed_scales,
          call.gate_up_packed_zeros};
}

KILN_DEVICE PackedRows<FIXED_I, FIXED_H, 1> down_rows(const Call& call, i64 expert, DownNumbers numbers) {
  return {expert, numbers, i_of(call), call.down_packed, call.down_packed_scales, call.down_packed_zeros};
}
