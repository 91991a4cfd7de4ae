// Normalising rows by their root mean square. docs/rmsnorm.md has the rules.
#pragma once

#include "kiln/kiln.hpp"

namespace kiln {

struct RmsnormOptions {
  float epsilon = 1e-6F;
  const Tensor* residual = nullptr;  ///< like x: x is added to it, and the sum is what is normalised
  PerRow<float> scale = 1.0F;        ///< divides y
  const Tensor* scales =
      nullptr;  ///< f32 [M], for an 8-bit y: each row gets a scale that fits it, stored here
};

/// y [M, N] = x / sqrt(mean(x^2) + epsilon) * weight [N] / scale. `y` may be `x`.
inline void rmsnorm(const Runtime& runtime, const Tensor& x, const Tensor& weight, const Tensor& y,
                    const RmsnormOptions& options = {}, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kRmsnorm, "rmsnorm")(
      {x, weight, y, options.epsilon, detail::if_given(options.residual), options.scale,
       options.scales != nullptr, detail::if_given(options.scales)},
      stream);
}

}  // namespace kiln
