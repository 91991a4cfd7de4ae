// <limits>, for the arithmetic types.
#pragma once

#include "kiln/std/type_traits.cuh"

namespace std {

template <class Number>
struct numeric_limits {
  static_assert(kiln::standard::is_arithmetic_v<Number>,
                "std::numeric_limits has no specialisation for this type");

  static constexpr bool is_specialized = true;
  static constexpr bool is_signed = kiln::standard::is_signed_v<Number>;
  static constexpr bool is_integer = kiln::standard::is_integral_v<Number>;
  static constexpr bool has_infinity = !is_integer, has_quiet_NaN = !is_integer;
  static constexpr int digits = kiln::standard::kIsAmong<Number, bool> ? 1
                                : is_integer                           ? 8 * int{sizeof(Number)} - is_signed
                                : sizeof(Number) == 4                  ? 24
                                                                       : 53;

  __device__ static constexpr Number max() {
    if constexpr (is_integer)
      return static_cast<Number>(~0ULL >> (64 - digits));
    else
      return of_floats(FLT_MAX, DBL_MAX);
  }
  __device__ static constexpr Number lowest() {
    if constexpr (is_signed)
      return static_cast<Number>(-max() - is_integer);
    else
      return 0;
  }
  __device__ static constexpr Number min() { return is_integer ? lowest() : of_floats(FLT_MIN, DBL_MIN); }
  __device__ static constexpr Number epsilon() { return of_floats(FLT_EPSILON, DBL_EPSILON); }
  __device__ static constexpr Number infinity() { return of_floats(INFINITY, INFINITY); }
  __device__ static constexpr Number quiet_NaN() { return of_floats(NAN, NAN); }

 private:
  __device__ static constexpr Number of_floats([[maybe_unused]] float narrow, [[maybe_unused]] double wide) {
    if constexpr (is_integer)
      return 0;
    else if constexpr (sizeof(Number) == 4)
      return narrow;
    else
      return wide;
  }
};

}  // namespace std
