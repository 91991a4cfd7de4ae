// 8-bit floats as storage types, in both encodings on every target: OCP's (NVIDIA, gfx950, gfx12) and FNUZ
// (gfx942), which has a bias one higher, no infinity, no negative zero, and 0x80 as its only NaN.
//
// From float they round to nearest even and saturate: whatever is too large, infinity included, becomes the
// largest finite value. A target's own encoding converts by instruction, and the other by bit operations.
#pragma once

namespace kiln {

enum class Fp8Encoding { kOcp, kFnuz, kNone };

#if defined(__gfx942__)
constexpr Fp8Encoding kNativeFp8 = Fp8Encoding::kFnuz;
#elif defined(__gfx950__) || defined(__GFX12__) || (KILN_CUDA && __CUDA_ARCH__ >= 890)
constexpr Fp8Encoding kNativeFp8 = Fp8Encoding::kOcp;
#else
constexpr Fp8Encoding kNativeFp8 = Fp8Encoding::kNone;
#endif

template <int FRACTION_BITS, Fp8Encoding ENCODING>
struct Fp8 {
  static constexpr bool kIsE4M3 = FRACTION_BITS == 3;
  static constexpr bool kIsFnuz = ENCODING == Fp8Encoding::kFnuz;
  static constexpr float kMax = !kIsE4M3 ? 57344.0f : kIsFnuz ? 240.0f : 448.0f;

  u8 bits;

  Fp8() = default;
  KILN_DEVICE explicit Fp8(float value) {
    if constexpr (ENCODING == kNativeFp8)
      bits = static_cast<u8>(encode_by_instruction(value, value));
    else
      bits = static_cast<u8>(encode(value));
  }
  KILN_DEVICE operator float() const {
    if constexpr (ENCODING == kNativeFp8)
      return decode_by_instruction();
    else
      return decode();
  }

  // The first is in the low byte.
  static KILN_DEVICE u32 encode_pair(float first, float second) {
    if constexpr (ENCODING == kNativeFp8)
      return encode_by_instruction(first, second) & 0xffffu;
    else
      return encode(first) | encode(second) << 8;
  }

  // Two of these as two f16 or bf16, with the first in the low bits of each.
  template <class Half>
  static KILN_DEVICE u32 widen_pair(u16 pair) {
    if constexpr (kIsFnuz) {
      return pack_pair<Half>(bit_cast<Fp8>(static_cast<u8>(pair)), bit_cast<Fp8>(static_cast<u8>(pair >> 8)));
    } else {
      const u32 halves = as_halves(pair);
      if constexpr (kIsSame<Half, f16> && kHalvesScale == 1.0f) return halves;
      return pack_pair<Half>(bit_cast<f16>(static_cast<u16>(halves)) * kHalvesScale,
                             bit_cast<f16>(static_cast<u16>(halves >> 16)) * kHalvesScale);
    }
  }

 private:
  static constexpr u32 kBias = (kIsE4M3 ? 7 : 15) + (kIsFnuz ? 1 : 0);
  static constexpr u32 kDroppedBits = 23 - FRACTION_BITS;
  static constexpr u32 kRebias = (127 - kBias) << 23;

  // Two of OCP's as f16, divided by kHalvesScale. E5M2 is the upper half of an f16. E4M3's bits fit one place
  // lower, where its exponent is short by 8, and where adding one to its NaN carries into the place left
  // free.
#if KILN_CUDA
  static constexpr float kHalvesScale = kIsE4M3 && ENCODING != kNativeFp8 ? 256.0f : 1.0f;
#else
  static constexpr float kHalvesScale = kIsE4M3 ? 256.0f : 1.0f;
#endif
  static KILN_DEVICE u32 as_halves(u16 pair) {
    u32 halves = (pair & 0xffu) << 8 | (pair & 0xff00u) << 16;
    if constexpr (kHalvesScale != 1.0f) {
      const u32 sizes = halves >> 1 & 0x3f803f80u;
      return (halves & 0x80008000u) | ((sizes + 0x00800080u) & 0x40004000u) | sizes;
    }
#if KILN_CUDA
    if constexpr (kIsE4M3 && ENCODING == kNativeFp8)
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
#endif
    return halves;
  }

  // A float whose last place is worth one of this format's subnormal steps.
  static KILN_DEVICE float subnormal_anchor() {
    return bit_cast<float>(kRebias + ((kDroppedBits + 1) << 23));
  }

  static KILN_DEVICE u32 encode(float value) {
    if (value != value) return kIsFnuz ? 0x80u : 0x7fu;
    const float size = fminf(fabsf(value), kMax);
    const u32 wide = bit_cast<u32>(size);
    const u32 half_less_one = (1u << (kDroppedBits - 1)) - 1;
    const u32 narrow = wide < kRebias + (1u << 23)
                           ? bit_cast<u32>(size + subnormal_anchor()) & 0x7fu
                           : (wide - kRebias + half_less_one + (wide >> kDroppedBits & 1u)) >> kDroppedBits;
    return kIsFnuz && narrow == 0 ? 0 : (bit_cast<u32>(value) >> 24 & 0x80u) | narrow;
  }

  KILN_DEVICE float decode() const {
    const u32 narrow = bits & 0x7fu;
    float size = narrow >> FRACTION_BITS == 0
                     ? bit_cast<float>(bit_cast<u32>(subnormal_anchor()) | narrow) - subnormal_anchor()
                     : bit_cast<float>((narrow << kDroppedBits) + kRebias);
    if (size > kMax || (kIsFnuz && bits == 0x80u))
      size = bit_cast<float>(narrow == 0x7cu ? 0x7f800000u : 0x7fc00000u);
    return (bits & 0x80u) != 0 ? -size : size;
  }

#if KILN_CUDA
  static KILN_DEVICE u32 encode_by_instruction(float first, float second) {
    u16 pair;
    if constexpr (kIsE4M3)
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
    else
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
    return pair;
  }

  // E5M2 is the upper half of an f16.
  KILN_DEVICE float decode_by_instruction() const {
    u32 pair = u32{bits} << 8;
    if constexpr (kIsE4M3) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16{bits}));
    return bit_cast<f16>(static_cast<u16>(pair));
  }
#elif KILN_HIP
  // The instruction turns what is too large into NaN or infinity.
  static KILN_DEVICE u32 encode_by_instruction(float first, float second) {
    const auto clamped = [](float value) {
      return value != value ? value : __builtin_amdgcn_fmed3f(value, -kMax, kMax);
    };
    if constexpr (kIsE4M3)
      return __builtin_amdgcn_cvt_pk_fp8_f32(clamped(first), clamped(second), 0, false);
    else
      return __builtin_amdgcn_cvt_pk_bf8_f32(clamped(first), clamped(second), 0, false);
  }

  KILN_DEVICE float decode_by_instruction() const {
    if constexpr (kIsE4M3)
      return __builtin_amdgcn_cvt_f32_fp8(bits, 0);
    else
      return __builtin_amdgcn_cvt_f32_bf8(bits, 0);
  }
#else
  static u32 encode_by_instruction(float first, float second);
  float decode_by_instruction() const;
#endif
};

using f8_e4m3 = Fp8<3, Fp8Encoding::kOcp>;
using f8_e5m2 = Fp8<2, Fp8Encoding::kOcp>;
using f8_e4m3fnuz = Fp8<3, Fp8Encoding::kFnuz>;
using f8_e5m2fnuz = Fp8<2, Fp8Encoding::kFnuz>;

}  // namespace kiln
