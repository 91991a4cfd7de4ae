// A block's TILE_M x TILE_N part of one of the layer's matrix products. The units, which may be warpgroups,
// waves or the whole block, share out its rows.
//
// A `Product<B_IS_K_MAJOR>` has `add(a, b)`, which the whole block calls, and which takes TILE_K terms a
// step. There are as many terms as `a` has columns. If b is K-major, its rows are the result's columns.
// Otherwise it has a row for each term.
#pragma once

#include "kiln/tile/loader.cuh"
#include "kiln/tile/mma.cuh"
#include "kiln/tile/store.cuh"

using kiln::cdiv;
using kiln::i64;
using kiln::u32;
using Matrix = kiln::GlobalTile<const T>;

template <class Extent>
KILN_DEVICE int narrow(Extent extent) {
  return static_cast<int>(extent);
}

// Only its address and alignment matter.
extern __shared__ kiln::SharedTile<T, 8, 8> dynamic_shared[];

template <bool K_MAJOR, class Tile>
KILN_DEVICE auto right_operand(const Tile& tile) {
  if constexpr (K_MAJOR)
    return kiln::rows_of(tile);
  else
    return kiln::columns_of(tile);
}

template <class Mma>
class ProductSums {
 public:
  template <class Element, class BiasOf>
  KILN_DEVICE void store(kiln::GlobalTile<Element> to, BiasOf bias_of) const {
    float biases[Accumulator::kSlots];
#pragma unroll
    for (int slot = 0; slot < Accumulator::kSlots; ++slot)
      biases[slot] = bias_of(min(first_row_ + Accumulator::row_of_slot(slot), to.rows - 1));
    const auto biased = [&](int i) { return sums_[i] + biases[Accumulator::slot(i)]; };
    if constexpr (TENSOR_CORES)
      kiln::store_aligned_tile<Accumulator>(to.moved(first_row_, 0), biased);
    else
      kiln::store_tile<Accumulator>(to, biased);
  }

 protected:
  using Accumulator = typename Mma::template Accumulator<TILE_M / (THREADS / Mma::kThreads), TILE_N>;

  int first_row_ = THREADS == Mma::kThreads ? 0 : Mma::index() * Accumulator::kRows;
  Accumulator sums_ = {};
};
