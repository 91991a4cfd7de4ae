// Activations and gating in f64.
#pragma once

#include <algorithm>
#include <cmath>
#include <kiln/ops/activation.hpp>
#include <numbers>

namespace kiln::test {

using Gating = GatedActivationOptions;

inline double activated(double x, Activation activation, double alpha = 1) {
  switch (activation) {
    case Activation::kRelu: return std::max(x, 0.0);
    case Activation::kGelu:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x))));
    case Activation::kSilu: return x / (1 + std::exp(-alpha * x));
    case Activation::kGeluErf: return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    default: return x;
  }
}

inline double gated(double gate, double up, const Gating& gating) {
  if (gating.gate == Gate::kNone) return activated(gate, gating.activation, gating.alpha);
  const double limit = gating.limit != 0 ? gating.limit : HUGE_VAL;
  return activated(std::min(gate, limit), gating.activation, gating.alpha) *
         (std::clamp(up, -limit, limit) + gating.up_offset);
}

// Where an output's gate (part 0) or up value (part 1) lies among so many inputs.
inline std::int64_t input_of(std::int64_t output, int part, Gate gate, std::int64_t inputs) {
  return gate == Gate::kInterleaved ? (2 * output) + part
         : gate == Gate::kHalves    ? output + (part * inputs / 2)
                                    : output;
}

}  // namespace kiln::test
