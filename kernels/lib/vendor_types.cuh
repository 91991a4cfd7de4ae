// Lets an entry take a tensor as a pointer to the vendor's own type of the same format. The renderer includes
// this in a kernel that has vendors' headers.
#pragma once

// clang-format off
#if KILN_CUDA
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
namespace cutlass { struct half_t; struct bfloat16_t; struct float_e4m3_t; struct float_e5m2_t; }
#elif defined(KILN_HIP_HEADER)
struct __half;
struct __hip_bfloat16;
struct hip_bfloat16;
#endif

namespace kiln::signature {

template <class Own> struct Vendors { using Type = Own; };

#define KILN_TWINS(Other, Own) template <> constexpr bool kIsTwin<Other, Own> = true
#define KILN_VENDORS(Other, Own) KILN_TWINS(Other, Own); template <> struct Vendors<Own> { using Type = Other; }
#if KILN_CUDA
KILN_VENDORS(__half, f16);
KILN_VENDORS(__nv_bfloat16, bf16);
KILN_TWINS(cutlass::half_t, f16);
KILN_TWINS(cutlass::bfloat16_t, bf16);
#ifdef KILN_HAS_FP8
KILN_VENDORS(__nv_fp8_e4m3, f8_e4m3);
KILN_VENDORS(__nv_fp8_e5m2, f8_e5m2);
KILN_TWINS(cutlass::float_e4m3_t, f8_e4m3);
KILN_TWINS(cutlass::float_e5m2_t, f8_e5m2);
#endif
#elif defined(KILN_HIP_HEADER)
KILN_VENDORS(__half, f16);
KILN_VENDORS(__hip_bfloat16, bf16);
KILN_TWINS(hip_bfloat16, bf16);
#endif
#undef KILN_VENDORS
#undef KILN_TWINS

// It is first used after the source, so it sees whether any header has defined the vendor's type.
template <class Own, class = decltype(sizeof(0))> struct IfDefined { using Type = Own; };
template <class Own> struct IfDefined<Own, decltype(sizeof(typename Vendors<Own>::Type))> : Vendors<Own> {};
template <class Own> using InEntry = typename IfDefined<Own>::Type;

}  // namespace kiln::signature
// clang-format on
