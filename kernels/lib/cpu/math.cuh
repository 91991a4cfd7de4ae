// CUDA's everyday mathematical functions and bit intrinsics on the CPU, from the host's libm.
#pragma once

#define KILN_CPU_UNARY(name)                \
  extern "C" float name##f(float) noexcept; \
  extern "C" double name(double) noexcept;  \
  inline float name(float x) { return name##f(x); }
#define KILN_CPU_BINARY(name)                      \
  extern "C" float name##f(float, float) noexcept; \
  extern "C" double name(double, double) noexcept; \
  inline float name(float x, float y) { return name##f(x, y); }
// clang-format off
KILN_CPU_UNARY(exp) KILN_CPU_UNARY(exp2) KILN_CPU_UNARY(expm1) KILN_CPU_UNARY(log) KILN_CPU_UNARY(log2)
KILN_CPU_UNARY(log10) KILN_CPU_UNARY(log1p) KILN_CPU_UNARY(sqrt) KILN_CPU_UNARY(cbrt) KILN_CPU_UNARY(erf)
KILN_CPU_UNARY(sin) KILN_CPU_UNARY(cos) KILN_CPU_UNARY(tan) KILN_CPU_UNARY(asin) KILN_CPU_UNARY(acos)
KILN_CPU_UNARY(atan) KILN_CPU_UNARY(sinh) KILN_CPU_UNARY(cosh) KILN_CPU_UNARY(tanh) KILN_CPU_UNARY(fabs)
KILN_CPU_UNARY(floor) KILN_CPU_UNARY(ceil) KILN_CPU_UNARY(trunc) KILN_CPU_UNARY(round) KILN_CPU_UNARY(rint)
KILN_CPU_UNARY(exp10) KILN_CPU_UNARY(erfc) KILN_CPU_UNARY(nearbyint) KILN_CPU_BINARY(hypot)
KILN_CPU_BINARY(pow) KILN_CPU_BINARY(atan2) KILN_CPU_BINARY(fmod) KILN_CPU_BINARY(copysign)
// clang-format on
#undef KILN_CPU_UNARY
#undef KILN_CPU_BINARY

                                extern "C" float ldexpf(float, int) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
extern "C" double fma(double, double, double) noexcept;

// A NaN loses to any number, as on the GPU. libm's would let a signalling NaN win.
inline float fmaxf(float a, float b) { return a < b || a != a ? b : a; }
inline float fminf(float a, float b) { return b < a || a != a ? b : a; }
inline double fmax(double a, double b) { return a < b || a != a ? b : a; }
inline double fmin(double a, double b) { return b < a || a != a ? b : a; }

template <class A, class B>
constexpr auto max(A a, B b) {
  return a < b || __builtin_isnan(static_cast<double>(a)) ? b : a;
}
template <class A, class B>
constexpr auto min(A a, B b) {
  return b < a || __builtin_isnan(static_cast<double>(a)) ? b : a;
}
template <class Value>
constexpr Value abs(Value value) {
  return value < 0 ? -value : value;
}

inline bool isnan(double x) { return __builtin_isnan(x); }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
inline double rsqrt(double x) { return 1.0 / sqrt(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0.0f), 1.0f); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fadd_rn(float x, float y) { return x + y; }

inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
