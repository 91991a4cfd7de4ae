// One matrix product for every kind of unit.
//
//     using Mma = kiln::Mma<bf16, kiln::Wave>;
//     Mma::Accumulator<32, 64> sums = {};
//     Mma::multiply_add(sums, rows_of(a_tile, first_row), rows_of(b_tile));    // sums += a b^T
//     Mma::wait(sums);
//
// The left operand is rows_of() a tile, or as_operand() of an accumulator. The right is rows_of() or
// columns_of() a tile. All the threads of the unit make each call. The product by a Warpgroup is in
// wgmma.cuh, which takes longer to compile.
#pragma once

#include "kiln/tile/register.cuh"
#include "kiln/tile/shared.cuh"

namespace kiln {

template <bool CONDITION, class IfTrue, class IfFalse>
struct Choose {
  using Type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct Choose<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};
template <bool CONDITION, class IfTrue, class IfFalse>
using Conditional = typename Choose<CONDITION, IfTrue, IfFalse>::Type;

// WGMMA, on sm_90a.
struct Warpgroup {
  using Layout = QuadLayout<128>;
};

// mma.sync from sm_80 on, and MFMA on CDNA.
struct Wave {
  using Layout = Conditional<kWaveSize == 64, MfmaLayout, QuadLayout<32>>;
};

// Plain multiply-adds, in any layout and on any target. UNROLLED terms make one round of the loop.
template <class AnyLayout, int UNROLLED = 2>
struct Scalars {
  using Layout = AnyLayout;
};

template <class Element, class Unit>
struct Mma {
  static_assert(sizeof(Element) == 0,
                "a Wave needs sm_80 or CDNA, and a Warpgroup needs sm_90a and kiln/tile/wgmma.cuh");
};

// What the units share. Only a Warpgroup's products are asynchronous, but a kernel that waits serves them
// all.
template <class Element, class Unit>
struct MmaBase {
  using Layout = typename Unit::Layout;
  static constexpr int kThreads = Layout::kThreads;
  static constexpr bool kIsAsync = false;

  template <int ROWS, int COLUMNS>
  using Accumulator = RegTile<SumOf<Element>, ROWS, COLUMNS, Layout>;

  // The kind of tile that the unit reads best, for rows_of() or else for columns_of().
  template <int ROWS, int COLUMNS, bool K_MAJOR = true>
  using Tile = SharedTile<Element, ROWS, COLUMNS>;

  // The number of this thread's unit in its block.
  static KILN_DEVICE int index() { return threadIdx.x / kThreads; }

  // Until at most so many products are in flight. Their accumulators may not be touched until then.
  template <int LEFT = 0, class... Accumulators>
  static KILN_DEVICE void wait(Accumulators&...) {}

  // Before the first product into an accumulator that other code has written.
  template <class... Accumulators>
  static KILN_DEVICE void fence(Accumulators&...) {}

  // Overwrites the accumulator.
  template <class Sums, class A, class B>
  static KILN_DEVICE void multiply(Sums& sums, const A& a, const B& b) {
    sums = {};
    Mma<Element, Unit>::multiply_add(sums, a, b);
  }

 protected:
  template <class Sums, class A, class B>
  static KILN_DEVICE constexpr void check() {
    static_assert(kIsSame<typename Sums::Layout, Layout>, "the accumulator is of another unit");
    static_assert(A::kDepth == B::kDepth, "the two operands must have the same number of terms");
  }
};

template <class Element, class AnyLayout, int UNROLLED>
struct Mma<Element, Scalars<AnyLayout, UNROLLED>> : MmaBase<Element, Scalars<AnyLayout, UNROLLED>> {
  // It is widened once, and lies so that a thread reads neighbouring vectors' terms together.
  template <int ROWS, int COLUMNS, bool K_MAJOR = true>
  using Tile = PaddedTile<SumOf<Element>, ROWS, COLUMNS, K_MAJOR ? Order::kColumnMajor : Order::kRowMajor>;

  template <class Sums, class A, class B>
  static KILN_DEVICE void multiply_add(Sums& sums, const A& a, const B& b) {
    Mma::template check<Sums, A, B>();
    using Sum = typename Sums::Element;
    // On a chain of integer multiply-adds, AMD's compiler searches for minutes for dot products.
    constexpr int kUnrolled = kIsSame<Sum, int> ? 1 : UNROLLED;
#pragma unroll kUnrolled
    for (int k = 0; k < A::kDepth; ++k) {
      Sum rows[Sums::kSlots];
#pragma unroll
      for (int slot = 0; slot < Sums::kSlots; ++slot)
        rows[slot] = static_cast<Sum>(a.get(Sums::row_of_slot(slot), k));
#pragma unroll
      for (int n = 0; n < Sums::kInARow; ++n) {
        const auto column = static_cast<Sum>(b.get(Sums::column(Sums::index(0, n)), k));
#pragma unroll
        for (int slot = 0; slot < Sums::kSlots; ++slot) sums[Sums::index(slot, n)] += rows[slot] * column;
      }
    }
  }
};

}  // namespace kiln

#if KILN_SM >= 80
#include "kiln/tile/mma_sync.cuh"
#elif KILN_WAVE_SIZE == 64
#include "kiln/tile/mfma.cuh"
#endif
