// Activations and gating, for any module that has the arguments of kiln/gating.json. A NaN stays one.
#pragma once

#include "kiln/math.cuh"

namespace kiln {

enum class Activation { kNone, kRelu, kGelu, kSilu, kGeluErf };

// The activation is chosen at run time, once for all of a thread's values. Only gelu_erf is compiled in, as
// ERF, since its code is long.
template <bool ERF, class Call, int COUNT>
KILN_DEVICE void activate(const Call& call, float (&values)[COUNT]) {
  const auto activation = static_cast<Activation>(call.activation);
  if constexpr (ERF) {
    // 1 + erf(x) would cancel where x is negative.
#pragma unroll
    for (float& x : values) x *= 0.5f * erfcf(-0.70710678f * x);
  } else if (activation == Activation::kRelu) {
#pragma unroll
    for (float& x : values) x = x < 0.0f ? 0.0f : x;
  } else if (activation != Activation::kNone) {
    // SiLU and the tanh form of GELU are both x * sigmoid(x * (linear + cubic * x^2)).
    const bool is_gelu = activation == Activation::kGelu;
    const float linear = -kLog2E * (is_gelu ? 1.5957691216f : call.alpha);
    const float cubic = is_gelu ? linear * 0.044715f : -0x1p-126f;  // It is not 0, since x may be infinite.
#pragma unroll
    for (float& x : values) x *= fast_reciprocal(1.0f + fast_exp2(x * (linear + cubic * x * x)));
  }
}

// Replaces each gate value g with activation(min(g, limit)) * (clamp(u, -limit, limit) + up_offset).
template <bool ERF, class Call, int COUNT>
KILN_DEVICE void apply_gates(const Call& call, float (&gates)[COUNT], float (&ups)[COUNT]) {
  if (const float limit = call.limit; limit > 0.0f) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      gates[i] = gates[i] > limit ? limit : gates[i];
      ups[i] = fabsf(ups[i]) > limit ? copysignf(limit, ups[i]) : ups[i];
    }
  }
  activate<ERF>(call, gates);
#pragma unroll
  for (int i = 0; i < COUNT; ++i) gates[i] *= ups[i] + call.up_offset;
}

}  // namespace kiln
