// A Warpgroup's product, on sm_90a. Each call starts one group of WGMMAs, and returns while they run. mma.cuh
// describes the interface.
#pragma once

#include "kiln/nvidia/wgmma.cuh"
#include "kiln/tile/mma.cuh"

namespace kiln {

template <class Element>
struct Mma<Element, Warpgroup> : MmaBase<Element, Warpgroup> {
  static constexpr bool kIsAsync = true;

  // The number of this thread's warpgroup. The shuffle tells the compiler that a warp agrees on it, so that
  // descriptors stay in uniform registers.
  static KILN_DEVICE int index() { return shuffle(threadIdx.x / wgmma::kThreads, 0); }

  template <int LEFT = 0, class... Accumulators>
  static KILN_DEVICE void wait(Accumulators&... done) {
    wgmma::await<LEFT>();
    fence(done...);
  }

  template <class... Accumulators>
  static KILN_DEVICE void fence(Accumulators&... sums) {
    (wgmma::fence_operands(sums.values), ...);
  }

  template <class Sums, class A, class B>
  static KILN_DEVICE void multiply(Sums& sums, const A& a, const B& b) {
    if constexpr (B::kIsKMajor && !A::kIsInRegisters) return issue<false>(sums, a, b);
    sums = {};
    fence(sums);
    issue<true>(sums, a, b);
  }

  template <class Sums, class A, class B>
  static KILN_DEVICE void multiply_add(Sums& sums, const A& a, const B& b) {
    issue<true>(sums, a, b);
  }

 private:
  static constexpr int kStep = wgmma::kStepBytes / sizeof(Element);

  template <class Tile, bool K_MAJOR, int DEPTH>
  static KILN_DEVICE wgmma::Descriptor<Tile::kRowBytes> describe(
      const Operand<Tile, K_MAJOR, DEPTH>& operand) {
    using Descriptor = wgmma::Descriptor<Tile::kRowBytes>;
    if constexpr (K_MAJOR)
      return Descriptor(shared_address(operand.tile.bytes[0][operand.first]));
    else
      return Descriptor(shared_address(&operand.tile) + Tile::panel_of(operand.first), Tile::kPanelBytes);
  }

  template <class Tile>
  static KILN_DEVICE constexpr int offset_of(int k) {
    return Tile::panel_of(k) + Tile::byte_of(k);
  }

  template <bool ADDS, class Sums, class Tile, int DEPTH, class B>
  static KILN_DEVICE void issue(Sums& sums, const Operand<Tile, true, DEPTH>& a, const B& b) {
    Mma::template check<Sums, Operand<Tile, true, DEPTH>, B>();
    const auto rows = describe(a);
    const auto columns = describe(b);
    wgmma::fence();
#pragma unroll
    for (int slab = 0; slab < Sums::kSlabs; ++slab) {
#pragma unroll
      for (int k = 0; k < DEPTH; k += kStep) {
        const auto left = rows.moved(slab * wgmma::kRows, offset_of<Tile>(k));
        auto* of_slab = sums.values + slab * Sums::kInASlab;
        if constexpr (B::kIsKMajor)
          wgmma::multiply<Element, Sums::kColumns>(left, columns.moved(0, offset_of<typename B::Tile>(k)),
                                                   of_slab, ADDS || k > 0);
        else
          wgmma::multiply_add<Element, Sums::kColumns>(left, columns.moved(k, 0), of_slab);
      }
    }
    wgmma::commit();
  }

  // The left operand's registers stay in use until the product is done.
  template <bool, class Sums, class Tile, class B>
  static KILN_DEVICE void issue(Sums& sums, RegOperand<Element, Tile> a, const B& b) {
    Mma::template check<Sums, RegOperand<Element, Tile>, B>();
    const auto columns = describe(b);
    wgmma::fence_operands(a.words);
    wgmma::fence();
#pragma unroll
    for (int slab = 0; slab < Sums::kSlabs; ++slab) {
#pragma unroll
      for (int k = 0; k < B::kDepth; k += kStep) {
        const u32* words = a.step(slab, k);
        wgmma::multiply_add<Element, Sums::kColumns, B::kIsKMajor>(
            Matrices{{words[0], words[1], words[2], words[3]}},
            B::kIsKMajor ? columns.moved(0, offset_of<typename B::Tile>(k)) : columns.moved(k, 0),
            sums.values + slab * Sums::kInASlab);
      }
    }
    wgmma::commit();
  }
};

}  // namespace kiln
