// NVIDIA's matrix instruction for one warp (sm_80; f8_e4m3 from sm_89). It adds A B^T to 16 x 8 sums, where
// the rows of A and B have 32 bytes.
#pragma once

#include "kiln/fp8.cuh"
#include "kiln/nvidia/shared.cuh"

namespace kiln::mma {

// Sixteen rows of a swizzled tile, from `first_row` and `first_byte`: one A, or two Bs.
template <int ROW_BYTES>
KILN_DEVICE Matrices load(u32 tile, int first_row, int first_byte) {
  return Matrices::load(tile + lane_offset<ROW_BYTES>(first_row, first_byte));
}

}  // namespace kiln::mma

#if KILN_CPU
#include "kiln/cpu/nvidia/mma.cuh"
#else

namespace kiln::mma {

#define KILN_MMA(constraint, shape, types)                                                      \
  asm("mma.sync.aligned.m16n8" shape ".row.col." types                                          \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                        \
      : constraint(sums[0]), constraint(sums[1]), constraint(sums[2]), constraint(sums[3])      \
      : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b.words[half]), \
        "r"(b.words[half + 2]))

// With the first or second eight of b's rows. The four sums are float, or int for i8.
template <class Element, class Sum>
KILN_DEVICE void multiply_add(const Matrices& a, const Matrices& b, int half, Sum* sums) {
  if constexpr (kIsSame<Element, bf16>)
    KILN_MMA("+f", "k16", "f32.bf16.bf16.f32");
  else if constexpr (kIsSame<Element, f16>)
    KILN_MMA("+f", "k16", "f32.f16.f16.f32");
  else if constexpr (kIsSame<Element, f8_e4m3>)
    KILN_MMA("+f", "k32", "f32.e4m3.e4m3.f32");
  else
    KILN_MMA("+r", "k32", "s32.s8.s8.s32");
}

#undef KILN_MMA

}  // namespace kiln::mma

#endif
