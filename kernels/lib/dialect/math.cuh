// CUDA's everyday mathematical functions: from the host's libm on the CPU, and from OCML, which hipRTC links
// in, on AMD.
#pragma once

// On AMD these are other names for OCML's symbols: a hundred bodies would add a tenth to a small compile.
#if KILN_HIP
#define KILN_MATH(name, narrow, wide, arguments)                           \
  __attribute__((const)) float name##f narrow asm("__ocml_" #name "_f32"); \
  __attribute__((const)) float name narrow asm("__ocml_" #name "_f32");    \
  __attribute__((const)) double name wide asm("__ocml_" #name "_f64")
#else
#define KILN_MATH(name, narrow, wide, arguments)         \
  extern "C" float name##f narrow noexcept;              \
  inline float name narrow { return name##f arguments; } \
  extern "C" double name wide noexcept
#endif
#define KILN_UNARY(name) KILN_MATH(name, (float x), (double x), (x))
#define KILN_BINARY(name) KILN_MATH(name, (float x, float y), (double x, double y), (x, y))

// clang-format off
KILN_UNARY(exp); KILN_UNARY(exp2); KILN_UNARY(exp10); KILN_UNARY(expm1);
KILN_UNARY(log); KILN_UNARY(log2); KILN_UNARY(log10); KILN_UNARY(log1p);
KILN_UNARY(sqrt); KILN_UNARY(cbrt); KILN_UNARY(erf); KILN_UNARY(erfc); KILN_UNARY(fabs);
KILN_UNARY(sin); KILN_UNARY(cos); KILN_UNARY(tan); KILN_UNARY(asin); KILN_UNARY(acos); KILN_UNARY(atan);
KILN_UNARY(sinh); KILN_UNARY(cosh); KILN_UNARY(tanh);
KILN_UNARY(floor); KILN_UNARY(ceil); KILN_UNARY(trunc); KILN_UNARY(round); KILN_UNARY(rint); KILN_UNARY(nearbyint);
KILN_BINARY(hypot); KILN_BINARY(pow); KILN_BINARY(atan2); KILN_BINARY(fmod); KILN_BINARY(copysign);
KILN_MATH(ldexp, (float x, int power), (double x, int power), (x, power));
KILN_MATH(fma, (float x, float y, float z), (double x, double y, double z), (x, y, z));
// clang-format on

#undef KILN_MATH
#undef KILN_UNARY
#undef KILN_BINARY

#if KILN_HIP
inline float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
inline float fminf(float a, float b) { return __builtin_fminf(a, b); }
__attribute__((const)) float rsqrtf(float x) asm("__ocml_rsqrt_f32");
#else
// A NaN loses to any number, as on the GPU. libm's would let a signalling NaN win.
inline float fmaxf(float a, float b) { return a < b || a != a ? b : a; }
inline float fminf(float a, float b) { return b < a || a != a ? b : a; }
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
#endif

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
inline double rsqrt(double x) { return 1.0 / sqrt(x); }
inline float __expf(float x) { return exp2f(x * 0x1.715476p+0f); }
inline float __log2f(float x) { return log2f(x); }
inline float __logf(float x) { return log2f(x) * 0x1.62e43p-1f; }
inline float __fdividef(float x, float y) { return x / y; }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0.0f), 1.0f); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }

// These two never join another operation in a fused multiply-add.
inline float __fmul_rn(float x, float y) {
#pragma clang fp contract(off)
  return x * y;
}
inline float __fadd_rn(float x, float y) {
#pragma clang fp contract(off)
  return x + y;
}
