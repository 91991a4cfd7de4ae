// AMD's matrix instructions (gfx90a, gfx942, gfx950): one wave of 64 adds A B^T to a SIZE x SIZE tile of
// sums, where A and B are SIZE x kDepth. Every lane must make the call.
//
// Lane l holds row l % SIZE of both A and B, as kValues consecutive elements from first_k(). It holds column
// l % SIZE of the sums, in runs of four rows. cpu:wave64 emulates the instructions from that layout.
#pragma once

#include "kiln/fp8.cuh"

#if KILN_CUDA
#error "MFMA needs gfx90a, gfx942, gfx950 or cpu:wave64: list those in the variant's targets"
#endif

namespace kiln {

namespace mfma {

template <class Element, int COUNT>
using Registers = Element __attribute__((ext_vector_type(COUNT)));

#if KILN_HIP
template <class Element>
struct Tag {};

// One overload for each element type and size. Templates, so that a target need only have those that are
// used.
#define KILN_MFMA(Element, SUMS, Operand, builtin)                                                         \
  template <class Values>                                                                                  \
  KILN_DEVICE Registers<float, SUMS> instruction(Tag<Element>, Values a, Values b,                         \
                                                 Registers<float, SUMS> sums) {                            \
    return __builtin_amdgcn_mfma_f32_##builtin(bit_cast<Operand>(a), bit_cast<Operand>(b), sums, 0, 0, 0); \
  }
using Halves = Registers<_Float16, 4>;
using Shorts = Registers<short, 4>;
using E4M3 = Fp8<3, kNativeFp8>;
using E5M2 = Fp8<2, kNativeFp8>;
KILN_MFMA(float, 4, float, 16x16x4f32)
KILN_MFMA(float, 16, float, 32x32x2f32)
KILN_MFMA(f16, 4, Halves, 16x16x16f16)
KILN_MFMA(f16, 16, Halves, 32x32x8f16)
KILN_MFMA(bf16, 4, Shorts, 16x16x16bf16_1k)
KILN_MFMA(bf16, 16, Shorts, 32x32x8bf16_1k)
KILN_MFMA(E4M3, 4, long, 16x16x32_fp8_fp8)
KILN_MFMA(E4M3, 16, long, 32x32x16_fp8_fp8)
KILN_MFMA(E5M2, 4, long, 16x16x32_bf8_bf8)
KILN_MFMA(E5M2, 16, long, 32x32x16_bf8_bf8)
#undef KILN_MFMA

// Not on gfx90a, whose integer instructions have another depth.
template <class Values>
KILN_DEVICE Registers<int, 4> instruction(Tag<i8>, Values a, Values b, Registers<int, 4> sums) {
  return __builtin_amdgcn_mfma_i32_16x16x32_i8(bit_cast<long>(a), bit_cast<long>(b), sums, 0, 0, 0);
}
template <class Values>
KILN_DEVICE Registers<int, 16> instruction(Tag<i8>, Values a, Values b, Registers<int, 16> sums) {
  return __builtin_amdgcn_mfma_i32_32x32x16_i8(bit_cast<long>(a), bit_cast<long>(b), sums, 0, 0, 0);
}

template <class Element>
constexpr bool kHasInstruction = true;
template <int FRACTION_BITS, Fp8Encoding ENCODING>
constexpr bool kHasInstruction<Fp8<FRACTION_BITS, ENCODING>> = ENCODING == kNativeFp8;
#endif

}  // namespace mfma

// Element is float, f16, bf16, an 8-bit float in the target's own encoding, or i8, which has int sums.
template <class Element, int SIZE>
struct Mfma {
  static_assert(kWaveSize == 64 && sizeof(Element) <= 4, "MFMA needs gfx90a, gfx942, gfx950 or cpu:wave64");
  static_assert(SIZE == 16 || SIZE == 32, "an MFMA tile is 16 or 32 square");

  static constexpr int kValues = sizeof(Element) == 4 ? 1 : 8 / sizeof(Element);
  static constexpr int kDepth = kValues * 64 / SIZE;
  static constexpr int kSums = SIZE * SIZE / 64;

  struct alignas(kValues * sizeof(Element)) Operand {
    Element values[kValues];
  };
  using Sums = mfma::Registers<SumOf<Element>, kSums>;

  static KILN_DEVICE int row() { return dialect::wave_lane() % SIZE; }
  static KILN_DEVICE int first_k() { return dialect::wave_lane() / SIZE * kValues; }

  // Where this lane's sum i lies in the tile.
  static KILN_DEVICE int sum_row(int i) {
    return (i / 4 * (64 / SIZE) + dialect::wave_lane() / SIZE) * 4 + i % 4;
  }
  static KILN_DEVICE int sum_column() { return row(); }

  // This lane's part of a row-major tile, whose rows are aligned as an Operand is.
  static KILN_DEVICE Operand load(const Element* tile, i64 row_stride) {
    return *reinterpret_cast<const Operand*>(tile + row() * row_stride + first_k());
  }

#if KILN_HIP
  static KILN_DEVICE Sums multiply_add(Operand a, Operand b, Sums sums) {
    static_assert(mfma::kHasInstruction<Element>, "8-bit MFMA takes FNUZ on gfx942, and OCP on gfx950");
    return mfma::instruction(mfma::Tag<Element>{}, a, b, sums);
  }
#else
  [[gnu::noinline]] static Sums multiply_add(Operand a, Operand b, Sums sums) {
    const Tile all_a(a);
    const Tile all_b(b);
    for (int i = 0; i < kSums; ++i) {
      for (int k = 0; k < kDepth; ++k) sums[i] += all_a.at(sum_row(i), k) * all_b.at(sum_column(), k);
    }
    return sums;
  }

 private:
  // Every lane's part of an operand.
  struct Tile {
    Operand of_lane[64];

    KILN_DEVICE explicit Tile(Operand mine) { cpu::gather_wave(mine, of_lane); }
    KILN_DEVICE SumOf<Element> at(int row, int k) const {
      return of_lane[k / kValues * SIZE + row].values[k % kValues];
    }
  };
#endif
};

}  // namespace kiln
