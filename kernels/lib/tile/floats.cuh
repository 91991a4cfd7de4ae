// A product of f32 by 128 threads, from the swizzled tiles that TMA writes. It stands in for a Warpgroup's,
// which has no f32. mma.cuh describes the interface.
//
// A thread reads four terms of a row at a time. Shared memory is what limits such a product, so a thread's
// patch of sums is as square as can be.
#pragma once

#include "kiln/tile/mma.cuh"

namespace kiln {

// Threads lie ACROSS wide, and take turns at the rows and the columns. Each four lanes make a square, since a
// load of 16 bytes a lane takes half the time when neighbouring lanes read the same.
template <int ACROSS>
struct WovenLayout {
  static constexpr int kThreads = 128, kRows = 64, kColumns = ACROSS, kDown = kThreads / ACROSS;
  static constexpr int kSlots = kRows / kDown, kRun = 1;

  static KILN_DEVICE constexpr int slot(int i) { return i % kSlots; }
  static KILN_DEVICE constexpr int step(int i) { return i / kSlots * ACROSS; }
  static KILN_DEVICE int row(int slot, u32 thread) {
    return slot * kDown + thread / (8 * ACROSS) * 8 + thread % 32 / 8 * 2 + thread / 2 % 2;
  }
  static KILN_DEVICE int first_column(u32 thread) {
    return thread / 32 % (ACROSS / 4) * 4 + thread / 4 % 2 * 2 + thread % 2;
  }
};

template <int ACROSS>
struct Woven {
  using Layout = WovenLayout<ACROSS>;
};

// The unit that suits sums of that shape.
template <int ROWS, int COLUMNS>
using FloatGroup = Woven<2 * COLUMNS >= 3 * ROWS   ? 16
                         : 8 * COLUMNS >= 3 * ROWS ? 8
                                                   : 4>;

template <int ACROSS>
struct Mma<float, Woven<ACROSS>> : MmaBase<float, Woven<ACROSS>> {
  template <class Sums, class A, class B>
  static KILN_DEVICE void multiply_add(Sums& sums, const A& a, const B& b) {
    Mma::template check<Sums, A, B>();
    static_assert(A::kIsKMajor && B::kIsKMajor, "a FloatGroup takes rows_of() both tiles");
    // Unrolling lets the next terms load meanwhile, but the loop must stay in the instruction cache.
    constexpr int kUnrolled = Sums::kCount <= 16 ? 8 : Sums::kCount <= 32 ? 4 : Sums::kCount <= 64 ? 2 : 1;
#pragma unroll kUnrolled
    for (int k = 0; k < A::kDepth; k += 4) {
      Terms rows[Sums::kSlots];
#pragma unroll
      for (int slot = 0; slot < Sums::kSlots; ++slot)
        rows[slot] = terms_of(a, Sums::row(0), slot * WovenLayout<ACROSS>::kDown, k);
#pragma unroll
      for (int n = 0; n < Sums::kInARow; ++n) {
        const Terms column = terms_of(b, Sums::column(0), n * ACROSS, k);
#pragma unroll
        for (int i = 0; i < 4 * Sums::kSlots; ++i) {
          const int slot = i % Sums::kSlots, term = i / Sums::kSlots;
          float& sum = sums[Sums::index(slot, n)];
          sum = fmaf(rows[slot].at[term], column.at[term], sum);
        }
      }
    }
  }

 private:
  struct alignas(16) Terms {
    float at[4];
  };

  // The swizzle repeats every eight rows. Saying so leaves most of an offset to the instruction's constant.
  template <class From>
  static KILN_DEVICE Terms terms_of(const From& from, int row, int further, int k) {
    const Terms* near = &from.tile.template as<Terms>(from.first + row + further % 8, k);
    return near[further / 8 * 8 * From::Tile::kRowBytes / sizeof(Terms)];
  }
};

}  // namespace kiln
