// The limits of <climits>, <cstdint> and <cfloat>, the constants of <cmath>, and assert. A vendor's header
// may have defined any of these groups already.
#pragma once

// libcu++ defines some again, with the same values in other words.
#if KILN_CUDA
#pragma nv_diag_suppress 47
#endif

// clang-format off
#ifndef INT_MAX
#define CHAR_BIT 8
#define SCHAR_MAX 127
#define SCHAR_MIN (-128)
#define UCHAR_MAX 255
#define SHRT_MAX 0x7fff
#define SHRT_MIN (-SHRT_MAX - 1)
#define USHRT_MAX 0xffff
#define INT_MAX 0x7fffffff
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 0xffffffff
#define LLONG_MAX 0x7fffffffffffffffLL
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX 0xffffffffffffffffUL
#define LONG_MAX LLONG_MAX
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX ULLONG_MAX
#endif

#ifndef INT32_MAX
#define INT8_MAX SCHAR_MAX
#define INT8_MIN SCHAR_MIN
#define UINT8_MAX UCHAR_MAX
#define INT16_MAX SHRT_MAX
#define INT16_MIN SHRT_MIN
#define UINT16_MAX USHRT_MAX
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX LLONG_MAX
#define INT64_MIN LLONG_MIN
#define UINT64_MAX ULLONG_MAX
#define SIZE_MAX UINT64_MAX
#endif

#ifndef INT64_C
#define INT32_C(value) value
#define UINT32_C(value) value##U
#define INT64_C(value) value##LL
#define UINT64_C(value) value##ULL
#endif

#ifndef NULL
#define NULL 0
#endif
#ifndef offsetof
#if KILN_CUDA
#define offsetof(Type, member) ((size_t)__INTADDR__(&static_cast<Type*>(nullptr)->member))
#else
#define offsetof(Type, member) __builtin_offsetof(Type, member)
#endif
#endif

#ifndef FLT_MAX
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
#endif

#ifndef INFINITY
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#endif
#ifndef HUGE_VAL
#define HUGE_VALF INFINITY
#define HUGE_VAL static_cast<double>(INFINITY)
#endif
#ifndef NAN
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#endif

#ifndef M_PI
#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LN2 0.6931471805599453
#define M_LOG10E 0.4342944819032518
#define M_LN10 2.302585092994046
#define M_PI 3.141592653589793
#define M_PI_2 1.5707963267948966
#define M_PI_4 0.7853981633974483
#define M_1_PI 0.3183098861837907
#define M_2_PI 0.6366197723675814
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#endif
// clang-format on

// NVRTC has its own, which it defines before it has seen the config's `defines`.
#ifdef NDEBUG
#undef assert
#define assert(...) static_cast<void>(0)
#elif !defined(assert) && !KILN_CUDA
#define KILN_TEXT_OF(tokens) #tokens
#define KILN_PLACE(line) __FILE__ ":" KILN_TEXT_OF(line)
#if KILN_CPU
#define assert(...)                                  \
  kiln::cpu::require(static_cast<bool>(__VA_ARGS__), \
                     "failed assert(" #__VA_ARGS__ ") at " KILN_PLACE(__LINE__))
#else
#define assert(...)           \
  ((__VA_ARGS__)              \
       ? static_cast<void>(0) \
       : (printf("%s\n", "assert(" #__VA_ARGS__ ") failed at " KILN_PLACE(__LINE__)), __builtin_trap()))
#endif
#endif
