// few.cu's rows for weights of 8 to 32 bits. With 8 bits a lane first rounds its terms as `quantize` would,
// for which sixteen lanes hold one block.
#pragma once

#include "kiln/quantize.cuh"

constexpr bool kQuantizes = sizeof(W) == 1;
constexpr float kByBlocks = -1.0f;

template <int TERMS, int OUTPUTS, int PARTS_EACH, bool BLOCK_SCALED>
struct PlainRows {
  struct Piece {
    kiln::Vector<W, PIECE> weights;
    float scale;
  };

  KILN_DEVICE Piece load(int i, int k) const {
    const u32 blocks_across = kiln::cdiv<u32>(length, kiln::kScaleBlock),
              blocks_down = kiln::cdiv<u32>(numbers.outputs, kiln::kScaleBlock);
    const i64 block_row =
        (expert * PARTS_EACH + numbers.part(i)) * blocks_down + numbers.first / kiln::kScaleBlock;
    return {
        piece_of<TERMS>(weights + numbers[i] * stride, k, length),
        BLOCK_SCALED && k < length ? block_scales[block_row * blocks_across + k / kiln::kScaleBlock] : 1.0f};
  }

  template <class Weight = W>
  KILN_DEVICE void add(const Terms& terms, const Piece (&pieces)[ROWS], float (&sums)[ROWS]) const {
    if constexpr (kQuantizes) {
      const float own = kiln::largest_finite_size<PIECE>(terms);
      const kiln::Quantizer<Weight> quantizer(
          largest == kByBlocks ? kiln::wave_reduce<kiln::kScaleBlock / PIECE>(own, kiln::Max{}) : largest);
      const auto rounded = kiln::Vector<Weight, PIECE>::of([&](int i) { return quantizer(terms[i]); });
#pragma unroll
      for (int i = 0; i < ROWS; ++i)
        sums[i] += quantizer.scale * pieces[i].scale * dot(rounded, pieces[i].weights, 0.0f);
    } else {
#pragma unroll
      for (int i = 0; i < ROWS; ++i) sums[i] = dot(terms, pieces[i].weights, sums[i]);
    }
  }

  // Pairs of 8-bit floats take fewer instructions than single ones.
  template <class Element>
  static KILN_DEVICE float widened(const kiln::Vector<Element, PIECE>& piece, int i) {
    if constexpr (sizeof(Element) == 1)
      return kiln::Vector<kiln::f16, 2>{
          {Element::template widen_pair<kiln::f16>(piece.words[i / 4] >> i / 2 % 2 * 16)}}[i % 2];
    else
      return piece[i];
  }

  static KILN_DEVICE float dot(const auto& terms, const auto& weights, float sum) {
#pragma unroll
    for (int i = 0; i < PIECE; ++i) sum = fmaf(widened(terms, i), widened(weights, i), sum);
    return sum;
  }

  i64 expert;
  RowNumbers<OUTPUTS, PARTS_EACH> numbers;
  const W* weights;  // the expert's
  i64 stride;
  const float* block_scales;
  float largest;  // size in the vector, or kByBlocks
  kiln::Size<TERMS> length;
};

KILN_DEVICE float largest_size(const Call& call, const X* x) {
  const int length = KILN_SIZE(FIXED_H, call.H);
  float largest = 0.0f;
#pragma unroll 8
  for (int k = kiln::lane_index() * PIECE; k < length; k += kChunk)
    largest = fmaxf(largest, kiln::largest_finite_size<PIECE>(piece_of<FIXED_H>(x, k, length)));
  return kiln::whole_wave(largest, kiln::Max{});
}

KILN_DEVICE PlainRows<FIXED_H, FIXED_I, PARTS, UP_BLOCKS> gate_up_rows(const Call& call, i64 expert,
                                                                       GateUpNumbers numbers, const X* x) {
  return {expert,
          numbers,
          call.w_gate_up + expert * call.gate_up_expert,
          call.gate_up_row,
          call.gate_up_block_scales,
          kQuantizes && !UP_BLOCKS ? largest_size(call, x) : kByBlocks,
          h_of(call)};
}

KILN_DEVICE PlainRows<FIXED_I, FIXED_H, 1, DOWN_BLOCKS> down_rows(const Call& call, i64 expert,
                                                                  DownNumbers numbers) {
  return {
      expert,    numbers,   call.w_down + expert * call.down_expert, call.down_row, call.down_block_scales,
      kByBlocks, i_of(call)};
}
