// <cmath>: the functions that every back end has, under std.
#pragma once

#include "kiln/std/basics.cuh"

namespace std {
using ::abs, ::acos, ::asin, ::atan, ::atan2, ::cbrt, ::ceil, ::copysign, ::cos, ::cosh, ::erf, ::erfc, ::exp,
    ::exp2;
using ::expf, ::fabsf, ::fmaxf, ::fminf, ::logf, ::powf, ::sqrtf, ::tanhf;
using ::expm1, ::fabs, ::floor, ::fma, ::fmax, ::fmin, ::fmod, ::hypot, ::isfinite, ::isinf, ::isnan, ::ldexp,
    ::log;
using ::log10, ::log1p, ::log2, ::nearbyint, ::pow, ::rint, ::round, ::sin, ::sinh, ::sqrt, ::tan, ::tanh,
    ::trunc;
}  // namespace std
