// Hopper's matrix instruction (sm_90a). A warpgroup, of four warps, adds A B^T to 64 x WIDTH sums. One
// instruction takes 32 bytes of each of their rows. layouts.cuh says how they lie, and who holds which sum.
#pragma once

#include "kiln/fp8.cuh"
#include "kiln/nvidia/shared.cuh"

#if KILN_CPU
#include "kiln/cpu/nvidia/wgmma.cuh"
#else

#include "kiln/nvidia/wgmma_widths.cuh"

namespace kiln::wgmma {

// Before the first of a group, if its sums were touched in between.
KILN_DEVICE void fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KILN_DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Until at most so many committed groups are left.
template <int LEFT>
KILN_DEVICE void await() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory");
}

// Keeps the compiler from moving a use of the sums across this point, and so among the instructions in
// flight.
template <class Sum, int COUNT>
KILN_DEVICE void fence_operands(Sum (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {  // NVRTC does not always unroll a loop over a range
    if constexpr (kIsSame<Sum, float>)
      asm volatile("" : "+f"(sums[i])::"memory");
    else
      asm volatile("" : "+r"(sums[i])::"memory");
  }
}

#define KILN_WGMMA(width, constraint, types, ending)                                                      \
  if constexpr (WIDTH == width)                                                                           \
    asm volatile(                                                                                         \
        "{ .reg .pred adds; setp.ne.b32 adds, %2, 0;\n\t"                                                 \
        "wgmma.mma_async.sync.aligned.m64n" #width types " {" KILN_NAMES_##width "}, %0, %1, adds" ending \
                                                                                 "; }"                    \
        : "+l"(a_bits), "+l"(b_bits), "+r"(flag), KILN_SUMS_##width(constraint));

// Element is f16, bf16 or f8_e4m3, with float sums, or i8 with int sums. Unless it `adds`, it overwrites
// them.
template <class Element, int WIDTH, class Sum, int ROW_BYTES>
KILN_DEVICE void multiply(Descriptor<ROW_BYTES> a, Descriptor<ROW_BYTES> b, Sum* sums, bool adds) {
  static_assert(WIDTH == 8 || (WIDTH % 16 == 0 && WIDTH <= 256),
                "a width is 8, or a multiple of 16 up to 256");
  u64 a_bits = a.bits();
  u64 b_bits = b.bits();
  int flag = adds;
  if constexpr (kIsSame<Element, bf16>) {
    KILN_EACH_WIDTH(KILN_WGMMA, "+f", "k16.f32.bf16.bf16", ", 1, 1, 0, 0")
  } else if constexpr (kIsSame<Element, f16>) {
    KILN_EACH_WIDTH(KILN_WGMMA, "+f", "k16.f32.f16.f16", ", 1, 1, 0, 0")
  } else if constexpr (kIsSame<Element, f8_e4m3>) {
    KILN_EACH_WIDTH(KILN_WGMMA, "+f", "k32.f32.e4m3.e4m3", ", 1, 1")
  } else {
    static_assert(kIsSame<Element, i8>, "WGMMA takes f16, bf16, f8_e4m3 or i8");
    KILN_EACH_WIDTH(KILN_WGMMA, "+r", "k32.s32.s8.s8", "")
  }
}

// Adds A B for f16 or bf16, where B is 16 x WIDTH. Each is a Descriptor, or Cores.
template <class Element, int WIDTH, class A, class B>
KILN_DEVICE void multiply_add(A a, B b, float* sums) {
  static_assert(WIDTH % 16 == 0 && WIDTH <= 256, "a width is a multiple of 16 up to 256");
  u64 a_bits = a.bits();
  u64 b_bits = b.bits();
  int flag = 1;
  if constexpr (kIsSame<Element, bf16>) {
    KILN_EACH_WIDTH(KILN_WGMMA, "+f", "k16.f32.bf16.bf16", ", 1, 1, 0, 1")
  } else {
    static_assert(kIsSame<Element, f16>, "only 16-bit operands can be transposed");
    KILN_EACH_WIDTH(KILN_WGMMA, "+f", "k16.f32.f16.f16", ", 1, 1, 0, 1")
  }
}

#undef KILN_WGMMA

#define KILN_WGMMA(width, types, transposed)                                                \
  if constexpr (WIDTH == width)                                                             \
    asm volatile(                                                                           \
        "{ .reg .b32 a<4>; mov.b64 {a0, a1}, %0; mov.b64 {a2, a3}, %1;\n\t"                 \
        "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." types " {" KILN_NAMES_##width \
        "}, {a0, a1, a2, a3}, %2, 1, 1, 1, " transposed "; }"                               \
        : "+l"(a_first), "+l"(a_second), "+l"(b_bits), KILN_SUMS_##width("+f"));

// The same, where each warp holds its 16 rows of A as for mma.sync. Those registers are in use until the
// group is done. If B is K_MAJOR it is WIDTH x 16, and its transpose is taken.
template <class Element, int WIDTH, bool K_MAJOR = false, int ROW_BYTES>
KILN_DEVICE void multiply_add(const Matrices& a, Descriptor<ROW_BYTES> b, float* sums) {
  static_assert((WIDTH == 8 && K_MAJOR) || (WIDTH % 16 == 0 && WIDTH <= 256),
                "a width is a multiple of 16 up to 256, or 8 for a K-major B");
  static_assert(kIsSame<Element, bf16> || kIsSame<Element, f16>, "an A in registers is f16 or bf16");
  u64 a_first = u64{a.words[1]} << 32 | a.words[0];
  u64 a_second = u64{a.words[3]} << 32 | a.words[2];
  u64 b_bits = b.bits();
  if constexpr (kIsSame<Element, bf16> && K_MAJOR) {
    KILN_EACH_WIDTH(KILN_WGMMA, "bf16.bf16", "0")
  } else if constexpr (kIsSame<Element, bf16>) {
    KILN_EACH_WIDTH(KILN_WGMMA, "bf16.bf16", "1")
  } else if constexpr (K_MAJOR) {
    KILN_EACH_WIDTH(KILN_WGMMA, "f16.f16", "0")
  } else {
    KILN_EACH_WIDTH(KILN_WGMMA, "f16.f16", "1")
  }
}

#undef KILN_WGMMA

// A warpgroup gives up registers, or waits for those that others gave up. The counts are a thread's.
template <int REGISTERS>
KILN_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
KILN_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

}  // namespace kiln::wgmma

#endif
