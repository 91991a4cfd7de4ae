// Lets an entry take a tensor as a pointer to the vendor's own type of the same format. The renderer includes
// this in a kernel that has vendors' headers.
#pragma once

// clang-format off
struct __half;
#if KILN_HIP
struct __hip_bfloat16;
struct hip_bfloat16;
#else
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
namespace cutlass { struct half_t; struct bfloat16_t; struct float_e4m3_t; struct float_e5m2_t; }
#endif

namespace kiln::signature {

#define KILN_TWINS(Vendors, Own) template <> constexpr bool kIsTwin<Vendors, Own> = true
KILN_TWINS(__half, f16);
#if KILN_HIP
KILN_TWINS(__hip_bfloat16, bf16);
KILN_TWINS(hip_bfloat16, bf16);
#else
KILN_TWINS(__nv_bfloat16, bf16);
KILN_TWINS(cutlass::half_t, f16);
KILN_TWINS(cutlass::bfloat16_t, bf16);
#ifdef KILN_HAS_FP8
KILN_TWINS(__nv_fp8_e4m3, f8_e4m3);
KILN_TWINS(__nv_fp8_e5m2, f8_e5m2);
KILN_TWINS(cutlass::float_e4m3_t, f8_e4m3);
KILN_TWINS(cutlass::float_e5m2_t, f8_e5m2);
#endif
#endif
#undef KILN_TWINS

}  // namespace kiln::signature
// clang-format on
