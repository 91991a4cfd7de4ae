// Normalising rows by their mean and variance. docs/rmsnorm.md has the rules.
#pragma once

#include "kiln/kiln.hpp"

namespace kiln {

struct LayernormOptions {
  const Tensor* bias = nullptr;  ///< [N], of the weight's type
  float epsilon = 1e-5F;
  const Tensor* residual = nullptr;  ///< this and the rest are as for rmsnorm
  PerRow<float> scale = 1.0F;
  const Tensor* scales = nullptr;
};

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it. `weight` may be
/// `{}`.
inline std::array<Arg, 9> layernorm_args(const Tensor& x, Arg weight, const Tensor& y,
                                         const LayernormOptions& options) noexcept {
  const bool fits_scales = options.scales != nullptr;
  return {x,
          weight,
          y,
          detail::if_given(options.bias),
          options.epsilon,
          detail::if_given(options.residual),
          options.scale,
          fits_scales,
          detail::if_given(options.scales)};
}

/// y [M, N] = ((x - mean) / sqrt(variance + epsilon) * weight [N] + bias) / scale. `y` may be `x`.
inline void layernorm(const Runtime& runtime, const Tensor& x, const Tensor& weight, const Tensor& y,
                      const LayernormOptions& options = {}, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kLayernorm, "layernorm")(layernorm_args(x, weight, y, options), stream);
}

}  // namespace kiln
