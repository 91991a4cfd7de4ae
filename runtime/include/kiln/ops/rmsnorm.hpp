// Normalising rows by their root mean square. docs/rmsnorm.md has the rules.
#pragma once

#include "kiln/kiln.hpp"

namespace kiln {

struct RmsnormOptions {
  float epsilon = 1e-6F;
  const Tensor* residual =
      nullptr;                 ///< of any float type: x is added to it, and the sum is what is normalised
  PerRow<float> scale = 1.0F;  ///< divides y
  const Tensor* scales =
      nullptr;                 ///< f32 [M], for an 8-bit y: each row gets a scale that fits it, stored here
  float weight_offset = 0.0F;  ///< added to the weight in f32; Gemma's is 1
};

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it. `weight` may be
/// `{}`.
inline std::array<Arg, 9> rmsnorm_args(const Tensor& x, Arg weight, const Tensor& y,
                                       const RmsnormOptions& options) noexcept {
  const bool fits_scales = options.scales != nullptr;
  return {x,
          weight,
          y,
          options.epsilon,
          detail::if_given(options.residual),
          options.scale,
          fits_scales,
          detail::if_given(options.scales),
          options.weight_offset};
}

/// y [M, N] = x / sqrt(mean(x^2) + epsilon) * (weight [N] + weight_offset) / scale. `y` may be `x`.
inline void rmsnorm(const Runtime& runtime, const Tensor& x, const Tensor& weight, const Tensor& y,
                    const RmsnormOptions& options = {}, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kRmsnorm, "rmsnorm")(rmsnorm_args(x, weight, y, options), stream);
}

/// With no weight.
inline void rmsnorm(const Runtime& runtime, const Tensor& x, const Tensor& y,
                    const RmsnormOptions& options = {}, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kRmsnorm, "rmsnorm")(rmsnorm_args(x, {}, y, options), stream);
}

}  // namespace kiln
