// Stores of register tiles. Each takes `value(i)`, a thread's result for its place i, so that an epilogue
// needs no second tile. The destination is a GlobalTile, or anything with its members.
#pragma once

#include "kiln/quad.cuh"
#include "kiln/tile/global.cuh"
#include "kiln/tile/register.cuh"

namespace kiln {

// Element by element, at any alignment.
template <class Results, template <class> class Matrix, class Element, class Value>
KILN_DEVICE void store_tile(Matrix<Element> to, Value value) {
  to = to.moved(0, Results::column(0));
#pragma unroll
  for (int slot = 0; slot < Results::kSlots; ++slot) {
    if (Results::row_of_slot(slot) >= to.rows) return;
    Element* row = to.at(Results::row_of_slot(slot), 0);
#pragma unroll
    for (int n = 0; n < Results::kInARow; ++n) {
      const int column = Results::Layout::step(Results::index(0, n));
      if (column < to.columns) row[column] = static_cast<Element>(value(Results::index(slot, n)));
    }
  }
}

// For floats, in rows that start and end at multiples of 8 bytes.
template <class Results, template <class> class Matrix, class Value>
KILN_DEVICE void store_tile_in_pairs(Matrix<float> to, Value value) {
  using Layout = typename Results::Layout;
  if constexpr (kIsSame<Layout, QuadLayout<Layout::kThreads>>) {
#pragma unroll
    for (int slot = 0; slot < Results::kSlots; ++slot) {
      if (Results::row_of_slot(slot) >= to.rows) return;
      float* row = to.at(Results::row_of_slot(slot), Results::column(0));
#pragma unroll
      for (int n = 0; n < Results::kInARow; n += 2) {
        // Where the width is a constant, so is the first test.
        const int i = Results::index(slot, n), step = Layout::step(Results::index(0, n));
        if (step + Layout::kColumns <= to.columns || Results::column(i) < to.columns)
          *reinterpret_cast<uint2*>(row + step) = {bit_cast<u32>(value(i)), bit_cast<u32>(value(i + 1))};
      }
    }
  } else {
    store_tile<Results>(to, value);
  }
}

// For 16-bit rows that start and end at multiples of 16 bytes, or any others. Every lane must make the call,
// since 16-bit results change lanes so that each stores a wide piece.
template <class Results, template <class> class Matrix, class Element, class Value>
KILN_DEVICE void store_aligned_tile(Matrix<Element> to, Value value) {
  using Layout = typename Results::Layout;
  if constexpr (sizeof(Element) == 2 && kIsSame<Layout, QuadLayout<Layout::kThreads>> &&
                Results::kColumns % 16 == 0) {
#pragma unroll
    for (int slab = 0; slab < Results::kSlabs; ++slab) {
      const int row = slab * Layout::kRows + Layout::row(threadIdx.x % 2, threadIdx.x % Layout::kThreads);
      for_each_piece_of_sums<Element, Results::kColumns>(
          [&](int i) { return value(slab * Results::kInASlab + i); },
          [&](int column, uint4 piece) {
            if (to.has(row, column)) *reinterpret_cast<uint4*>(to.at(row, column)) = piece;
          });
    }
  } else if constexpr (sizeof(Element) == 2 && kIsSame<Layout, MfmaLayout>) {
#pragma unroll
    for (int run = 0; run < Results::kCount / 4; ++run) {
      const int i = run / 2 * 8 + run % 2 * 2;
      const uint2 piece = {pack_pair<Element>(value(i), value(i + 1)),
                           pack_pair<Element>(value(i + 4), value(i + 5))};
      if (to.has(Results::row(i), Results::column(i)))
        *reinterpret_cast<uint2*>(to.at(Results::row(i), Results::column(i))) = piece;
    }
  } else {
    store_tile<Results>(to, value);
  }
}

}  // namespace kiln
