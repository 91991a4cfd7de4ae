// Fast exponentials and logarithms, and floats as integers that sort the same way.
#pragma once

namespace kiln {

constexpr float kLog2E = 1.44269504088896341f;
constexpr float kLn2 = 0.69314718055994531f;
constexpr float kFloatMax = 0x1.fffffep127f;

KILN_DEVICE float infinity() { return bit_cast<float>(0x7f800000u); }

template <class Integer>
KILN_DEVICE constexpr Integer cdiv(Integer dividend, Integer divisor) {
  return (dividend + divisor - 1) / divisor;
}

template <class Integer>
KILN_DEVICE Integer clamp(Integer value, Integer lowest, Integer highest) {
  return min(max(value, lowest), highest);
}

KILN_DEVICE int bit_width(u32 value) { return 32 - __clz(static_cast<int>(value)); }
KILN_DEVICE int bit_width(u64 value) { return 64 - __clzll(static_cast<i64>(value)); }
KILN_DEVICE int next_pow2(int value) { return value <= 1 ? 1 : 1 << bit_width(static_cast<u32>(value - 1)); }

// Within 2 ulp. A subnormal result may become zero.
KILN_DEVICE float fast_exp2(float x) {
#if KILN_CUDA
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#elif KILN_HIP
  return __builtin_amdgcn_exp2f(x);
#else
  return exp2f(x);
#endif
}

// Within 2^-22 absolutely on [0.5, 2], and 2 ulp elsewhere. A subnormal argument may count as zero.
KILN_DEVICE float fast_log2(float x) {
#if KILN_CUDA
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#elif KILN_HIP
  return __builtin_amdgcn_logf(x);
#else
  return log2f(x);
#endif
}

// Within 1 ulp. A subnormal result may become zero.
KILN_DEVICE float fast_reciprocal(float x) {
#if KILN_CUDA
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#elif KILN_HIP
  return __builtin_amdgcn_rcpf(x);
#else
  return 1.0f / x;
#endif
}

// Within 2 ulp. A subnormal argument may count as zero.
KILN_DEVICE float fast_sqrt(float x) {
#if KILN_CUDA
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#elif KILN_HIP
  return __builtin_amdgcn_sqrtf(x);
#else
  return sqrtf(x);
#endif
}

// Within 2^-11 relatively: enough for a 16-bit result.
KILN_DEVICE float fast_tanh(float x) {
#if KILN_CUDA && __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return tanhf(x);
#endif
}

// a * b to the nearest integer, if that is below 2^22 in size. Converting takes four times as long on NVIDIA.
KILN_DEVICE int round_product(float a, float b) {
  constexpr float kLastPlaceIsOne = 0x1.8p23f;
  return bit_cast<int>(fmaf(a, b, kLastPlaceIsOne)) - bit_cast<int>(kLastPlaceIsOne);
}

// A share from 0 to 1 of a count below 2^22, to the nearest integer.
KILN_DEVICE int round_share(float share, int count) {
#if KILN_CUDA
  // Such an integer has the bits of a subnormal, and those multiply at full speed here.
  asm("mul.rn.f32 %0, %0, %1;" : "+f"(share) : "f"(bit_cast<float>(count)));
  return bit_cast<int>(share);
#else
  return round_product(share, static_cast<float>(count));
#endif
}

// a < b exactly when ordered_key(a) < ordered_key(b). Both zeros share a key. Not for NaN.
KILN_DEVICE u32 ordered_key(float value) {
  const u32 bits = bit_cast<u32>(value);
  return (bits >> 31) != 0 ? 0u - bits : bits | 0x80000000u;
}

KILN_DEVICE float from_ordered_key(u32 key) {
  return bit_cast<float>((key >> 31) != 0 ? key & 0x7fffffffu : 0u - key);
}

}  // namespace kiln
