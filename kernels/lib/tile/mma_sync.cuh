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

  // A right operand of 8-bit floats is widened exactly in registers. ldmatrix gives a lane four neighbouring
  // terms of it, so the lane takes the same four of the left operand.
  template <class Sums, class Wide, class Narrow, int DEPTH>
    requires(sizeof(typename Narrow::Element) < sizeof(Element))
  static KILN_DEVICE void multiply_add(Sums& sums, const Operand<Wide, true, DEPTH>& a,
                                       const Operand<Narrow, true, DEPTH>& b) {
    static_assert(Sums::kSlabs == 1 && Sums::kColumns % 16 == 0,
                  "the sums are one slab, of columns in sixteens");
#pragma unroll
    for (int k = 0; k < DEPTH; k += 32) {
      const Matrices rows[] = {four_terms(a, k), four_terms(a, k + 16)};
#pragma unroll
      for (int column = 0; column < Sums::kColumns; column += 16) {
        const Matrices bytes = load(b, column, k);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const u32 four = bytes.words[i], low = widened<Narrow>(four), high = widened<Narrow>(four >> 16);
          mma::multiply_add<Element>(rows[i / 2], {{low, 0, high, 0}}, 0,
                                     sums.values + column / 2 + i % 2 * 4);
        }
      }
    }
  }

  // Transposed, it comes as two terms of two neighbouring columns. So the sums need the EvenOddLayout.
  template <class Sums, class Tile, class Narrow, int DEPTH>
    requires(sizeof(typename Narrow::Element) < sizeof(Element))
  static KILN_DEVICE void multiply_add(Sums& sums, const RegOperand<Element, Tile>& a,
                                       const Operand<Narrow, false, DEPTH>& b) {
    static_assert(
        kIsSame<typename Sums::Layout, EvenOddLayout> && Sums::kSlabs == 1 && Sums::kColumns % 32 == 0,
        "the sums are one slab in the EvenOddLayout, of columns in thirty-twos");
#pragma unroll
    for (int k = 0; k < DEPTH; k += 16) {
#pragma unroll
      for (int column = 0; column < Sums::kColumns; column += 32) {
        const Matrices bytes = load_transposed(b, column, k);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const auto pair = [&](u32 four) { return widened<Narrow>(by_columns(four) >> i % 2 * 16); };
          mma::multiply_add<Element>(load(a, 0, k),
                                     {{pair(bytes.words[i / 2]), 0, pair(bytes.words[i / 2 + 2]), 0}}, 0,
                                     sums.values + column / 2 + i * 4);
        }
      }
    }
  }

 private:
  template <class Narrow>
  static KILN_DEVICE u32 widened(u32 pair) {
    return Narrow::Element::template widen_pair<Element>(static_cast<u16>(pair));
  }

  // The middle two bytes change places.
  static KILN_DEVICE u32 by_columns(u32 four) {
#if KILN_CUDA
    return __byte_perm(four, 0, 0x3120);
#else
    return (four & 0xff0000ffu) | (four >> 8 & 0xff00u) | (four & 0xff00u) << 8;
#endif
  }

  template <class From>
  static KILN_DEVICE Matrices four_terms(const From& from, int k) {
    const int row = from.first + mma::row(0), column = k + 2 * mma::column(0);
    const uint2 upper = from.tile.template as<uint2>(row, column),
                lower = from.tile.template as<uint2>(row + 8, column);
    return {{upper.x, lower.x, upper.y, lower.y}};
  }

  template <class From>
  static KILN_DEVICE Matrices load_transposed(const From& from, int vector, int k) {
    using Tile = typename From::Tile;
    vector += from.first;
    return Matrices::load_transposed(shared_address(&from.tile) + Tile::panel_of(vector) +
                                     mma::transposed_lane_offset<Tile::kRowBytes>(k, Tile::byte_of(vector)));
  }

  template <class Tile, bool K_MAJOR, int DEPTH>
  static KILN_DEVICE Matrices load(const Operand<Tile, K_MAJOR, DEPTH>& from, int vector, int k) {
    static_assert(K_MAJOR || sizeof(Element) == 2, "only 16-bit operands can be transposed");
    if constexpr (!K_MAJOR) return load_transposed(from, vector, k);
    return mma::load<Tile::kRowBytes>(shared_address(&from.tile) + Tile::panel_of(k), from.first + vector,
                                      Tile::byte_of(k));
  }

  template <class Tile>
  static KILN_DEVICE Matrices load(const RegOperand<Element, Tile>& from, int vector, int k) {
    const u32* words = from.step(vector / 16, k);
    return {{words[0], words[1], words[2], words[3]}};
  }
};

}  // namespace kiln
