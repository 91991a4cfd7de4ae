// Hopper's matrix instruction (sm_90a). A warpgroup, of four warps, adds A B^T to 64 x WIDTH sums. A and B
// are in shared memory, with rows of 128 swizzled bytes, and one instruction takes 32 bytes of each row.
//
// A thread holds two neighbouring columns in every eight, of two rows: see row() and column().
#pragma once

#include "kiln/fp8.cuh"
#include "kiln/nvidia/shared.cuh"
#include "kiln/nvidia/wgmma_widths.cuh"

namespace kiln::wgmma {

constexpr int kThreads = 128;
constexpr int kRows = 64;
constexpr int kRowBytes = 128;
constexpr int kStepBytes = 32;

// Of this thread's sum i.
KILN_DEVICE int row(int i) { return threadIdx.x % kThreads / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 % 2 * 8; }
KILN_DEVICE int column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

// An operand's descriptor. Its tile is aligned to 1024 bytes.
struct Operand {
  KILN_DEVICE explicit Operand(u32 address) : low((address & 0x3ffff) >> 4 | 1 << 16) {}

  KILN_DEVICE Operand moved(int rows, int bytes) const {
    Operand other = *this;
    other.low += (rows * kRowBytes + bytes) >> 4;
    return other;
  }

  KILN_DEVICE u64 bits() const {
    constexpr u64 kSwizzle128 = 1, kBetweenEightRows = 8 * kRowBytes >> 4;
    return kSwizzle128 << 62 | kBetweenEightRows << 32 | low;
  }

  u32 low;
};

// Before the first of a group, if its sums were touched in between.
KILN_DEVICE void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KILN_DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Until at most so many committed groups are left.
template <int LEFT>
KILN_DEVICE void await() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory");
}

// Keeps the compiler from moving a use of the sums across this point, and so among the instructions in
// flight.
template <class Sum, int COUNT>
KILN_DEVICE void settle(Sum (&sums)[COUNT]) {
#pragma unroll
  for (Sum& sum : sums) {
    if constexpr (kIsSame<Sum, float>)
      asm volatile("" : "+f"(sum)::"memory");
    else
      asm volatile("" : "+r"(sum)::"memory");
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
template <class Element, int WIDTH, class Sum>
KILN_DEVICE void multiply(Operand a, Operand b, Sum (&sums)[WIDTH / 2], bool adds) {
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
