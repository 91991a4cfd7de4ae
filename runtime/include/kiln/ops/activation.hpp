// Activations with a gate. docs/activations.md has the rules.
#pragma once

#include "kiln/kiln.hpp"

namespace kiln {

/// kGelu is the tanh form, and kGeluErf the exact one.
enum class Activation : std::uint8_t { kNone, kRelu, kGelu, kSilu, kGeluErf };

/// With I outputs, output j has its gate at j and its up value at I + j, or if interleaved at 2j and 2j + 1.
enum class Gate : std::uint8_t { kNone, kHalves, kInterleaved };

struct GatedActivationOptions {
  const Tensor* bias = nullptr;  ///< of x's type, with one element for each of its columns
  Activation activation = Activation::kSilu;
  Gate gate = Gate::kHalves;
  float alpha = 1.0F;                    ///< SiLU is g * sigmoid(alpha * g)
  float limit = 0.0F;                    ///< unless it is 0, it caps the gate and the size of the up value
  float up_offset = 0.0F;                ///< added to the up value, after the cap
  const Tensor* block_scales = nullptr;  ///< f32 [M, ceil(I / 128)], which an 8-bit y needs; they are written
};

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it.
inline std::array<Arg, 9> gated_activation_args(const Tensor& x, const Tensor& y,
                                                const GatedActivationOptions& options) noexcept {
  return {x,
          y,
          detail::if_given(options.bias),
          static_cast<int>(options.activation),
          static_cast<int>(options.gate),
          options.alpha,
          options.limit,
          options.up_offset,
          detail::if_given(options.block_scales)};
}

/// y [M, I] = activation(gate) * up, for x [M, 2 I].
inline void gated_activation(const Runtime& runtime, const Tensor& x, const Tensor& y,
                             const GatedActivationOptions& options = {}, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kGatedActivation, "gated_activation")(gated_activation_args(x, y, options),
                                                                         stream);
}

}  // namespace kiln
