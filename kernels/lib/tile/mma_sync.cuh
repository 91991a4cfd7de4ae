// A Wave's product on NVIDIA. ldmatrix brings in 32 bytes of each of the left operand's rows, and then the
// right operand sixteen vectors at a time.
#pragma once

#include "kiln/nvidia/mma.cuh"

namespace kiln {

template <class Element>
struct Mma<Element, Wave> : MmaBase<Element, Wave> {
  static_assert(kIsSame<Element, f16> || kIsSame<Element, bf16> || kIsSame<Element, f8_e4m3> ||
                    kIsSame<Element, i8>,
                "mma.sync takes f16, bf16, f8_e4m3 or i8");

  template <class Sums, class A, class B>
  static KILN_DEVICE void multiply_add(Sums& sums, const A& a, const B& b) {
    Mma::template check<Sums, A, B>();
    static_assert(Sums::kColumns % 16 == 0, "ldmatrix loads the right operand in sixteens of columns");
#pragma unroll
    for (int k = 0; k < A::kDepth; k += mma::kStepBytes / sizeof(Element)) {
      Matrices rows[Sums::kSlabs];
#pragma unroll
      for (int slab = 0; slab < Sums::kSlabs; ++slab) rows[slab] = load(a, 16 * slab, k);
#pragma unroll
      for (int column = 0; column < Sums::kColumns; column += 16) {
        const Matrices columns = load(b, column, k);
#pragma unroll
        for (int i = 0; i < 2 * Sums::kSlabs; ++i)
          mma::multiply_add<Element>(rows[i / 2], columns, i % 2,
                                     sums.values + i / 2 * Sums::kInASlab + column / 2 + i % 2 * 4);
      }
    }
  }

 private:
  template <class Tile, bool K_MAJOR, int DEPTH>
  static KILN_DEVICE Matrices load(const Operand<Tile, K_MAJOR, DEPTH>& from, int vector, int k) {
    static_assert(K_MAJOR || sizeof(Element) == 2, "only 16-bit operands can be transposed");
    const u32 tile = shared_address(&from.tile);
    vector += from.first;
    if constexpr (K_MAJOR)
      return mma::load<Tile::kRowBytes>(tile + Tile::panel_of(k), vector, Tile::byte_of(k));
    else
      return Matrices::load_transposed(
          tile + Tile::panel_of(vector) +
          mma::transposed_lane_offset<Tile::kRowBytes>(k, Tile::byte_of(vector)));
  }

  template <class Tile>
  static KILN_DEVICE Matrices load(const RegOperand<Element, Tile>& from, int vector, int k) {
    const u32* words = from.step(vector / 16, k);
    return {{words[0], words[1], words[2], words[3]}};
  }
};

}  // namespace kiln
