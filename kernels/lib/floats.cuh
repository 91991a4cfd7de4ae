// 16-bit floats as storage types: they convert to and from float, rounding to nearest even.
#pragma once

namespace kiln {

struct bf16 {
  u16 bits;

  bf16() = default;
  KILN_DEVICE explicit bf16(float value) {
#if KILN_CUDA && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const u32 wide = bit_cast<u32>(value);
    bits = value != value ? u16{0x7fff} : static_cast<u16>((wide + 0x7fffu + (wide >> 16 & 1u)) >> 16);
#endif
  }
  KILN_DEVICE operator float() const { return bit_cast<float>(u32{bits} << 16); }
};

struct f16 {
  u16 bits;

  f16() = default;
#if KILN_CUDA
  KILN_DEVICE explicit f16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  KILN_DEVICE operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
#elif KILN_HIP
  KILN_DEVICE explicit f16(float value) : bits(bit_cast<u16>(static_cast<_Float16>(value))) {}
  KILN_DEVICE operator float() const { return bit_cast<_Float16>(bits); }
#else
  // Bit operations, because _Float16 calls routines that the host's C runtime may lack.
  KILN_DEVICE explicit f16(float value) {
    const u32 wide = bit_cast<u32>(value) & 0x7fffffffu;
    const float size = bit_cast<float>(wide);
    u32 narrow;
    if (value != value) {
      narrow = 0x7fffu;
    } else if (size >= 65520.0f) {
      narrow = 0x7c00u;
    } else if (size < 0x1p-14f) {
      narrow = bit_cast<u32>(size + 0.5f) & 0x7ffu;  // the sum's last place is a subnormal's, so it rounds
    } else {
      narrow = (wide - ((127u - 15u) << 23) + 0xfffu + (wide >> 13 & 1u)) >> 13;
    }
    bits = static_cast<u16>((bit_cast<u32>(value) >> 16 & 0x8000u) | narrow);
  }
  KILN_DEVICE operator float() const {
    const u32 narrow = bits & 0x7fffu;
    const float size = narrow >= 0x7c00u  ? bit_cast<float>(0x7f800000u | narrow << 13)
                       : narrow < 0x0400u ? static_cast<float>(narrow) * 0x1p-24f
                                          : bit_cast<float>((narrow << 13) + ((127u - 15u) << 23));
    return (bits & 0x8000u) != 0 ? -size : size;
  }
#endif
};

// Two floats, rounded to a 16-bit type; the first is in the low half.
template <class Half>
KILN_DEVICE u32 pack_pair(float first, float second) {
#if KILN_CUDA && __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (kIsSame<Half, bf16>)
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  else
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
#else
  return Half(first).bits | u32{Half(second).bits} << 16;
#endif
}

// a * b + c, for each half of three such pairs.
template <class Half>
KILN_DEVICE u32 fma_pairs(u32 a, u32 b, u32 c) {
#if KILN_CUDA && __CUDA_ARCH__ >= 800
  if constexpr (kIsSame<Half, bf16>)
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  else
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
#else
  const auto of_half = [&](int shift) {
    const auto half = [&](u32 pair) -> float { return bit_cast<Half>(static_cast<u16>(pair >> shift)); };
    return half(a) * half(b) + half(c);
  };
  return pack_pair<Half>(of_half(0), of_half(16));
#endif
}

// Adding minus zero changes no product, not even in its sign.
template <class Half>
KILN_DEVICE u32 multiply_pairs(u32 a, u32 b) {
  return fma_pairs<Half>(a, b, 0x80008000);
}

}  // namespace kiln
