// A wave's products of one vector with ROWS rows of weights, which go straight from memory to registers.
//
// A lane has PIECE terms at a time. The rows are those of plain_rows.cuh or packed_rows.cuh: `load(i, k)`
// gives the piece of row i from term k on, and `add` multiplies a piece of each. `length` is theirs.
#pragma once

#include "kiln/overlap.cuh"
#include "kiln/vector.cuh"
#include "kiln/wave.cuh"
#include "sizes.cuh"

using kiln::i64;
using kiln::u32;

constexpr int kChunk = PIECE * kiln::kWaveSize;
using Terms = kiln::Vector<X, PIECE>;

// What lies past the end of a row is zero.
template <int TERMS, class Element>
KILN_DEVICE kiln::Vector<Element, PIECE> piece_of(const Element* row, int k, kiln::Size<TERMS> length) {
  using Piece = kiln::Vector<Element, PIECE>;
  const int terms = KILN_SIZE(TERMS, length);
  if constexpr (!ALIGNED || !kiln::kIsMultiple<TERMS, PIECE>)
    return Piece::load_within(row, k, terms, Element{});
  return k < terms ? Piece::load(row + k) : Piece{};
}

// SPLITS waves take turns at the chunks of the rows, and each has AT_ONCE on their way. Lane i gets the sum
// of row i.
template <int TERMS, int SPLITS, int AT_ONCE, class Rows>
KILN_DEVICE float row_products(const X* vector, const Rows& rows, u32 split) {
  const int length = KILN_SIZE(TERMS, rows.length);
  float sums[ROWS] = {};
#pragma unroll 1
  for (int first = split * kChunk; first < length; first += AT_ONCE * SPLITS * kChunk) {
    const auto place = [&](int turn) { return first + turn * SPLITS * kChunk + kiln::lane_index() * PIECE; };
    typename Rows::Piece weights[AT_ONCE][ROWS];
#pragma unroll
    for (int i = 0; i < AT_ONCE * ROWS; ++i)
      weights[i / ROWS][i % ROWS] = rows.load(i % ROWS, place(i / ROWS));
    kiln::await_previous_kernel();  // It may have written the vector, but not the weights.
    Terms terms[AT_ONCE];
#pragma unroll
    for (int turn = 0; turn < AT_ONCE; ++turn) terms[turn] = piece_of<TERMS>(vector, place(turn), length);
#pragma unroll
    for (int turn = 0; turn < AT_ONCE; ++turn) rows.add(terms[turn], weights[turn], sums);
  }
  float own = 0.0f;
#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    const float sum = kiln::whole_wave(sums[i], kiln::Sum{});
    own = kiln::lane_index() == i ? sum : own;
  }
  return own;
}

// A block's rows of a matrix whose outputs have so many PARTS_EACH: the gates', and then those of the up
// values.
template <int OUTPUTS, int PARTS_EACH>
struct RowNumbers {
  static constexpr int kOutputs = ROWS / PARTS_EACH;

  static KILN_DEVICE u32 part(int i) { return i / kOutputs % PARTS_EACH; }

  KILN_DEVICE u32 operator[](int i) const {
    const u32 count = KILN_SIZE(OUTPUTS, outputs), output = min(first + i % kOutputs, count - 1);
    return gate == gate_interleaved ? PARTS_EACH * output + part(i) : part(i) * count + output;
  }

  u32 first;  // of the outputs
  kiln::Size<OUTPUTS> outputs;
};

using GateUpNumbers = RowNumbers<FIXED_I, PARTS>;
using DownNumbers = RowNumbers<FIXED_H, 1>;
