// The experts of a mixture, from routed tokens to their weighted sums. docs/moe.md has the rules.
#pragma once

#include "kiln/ops/activation.hpp"

namespace kiln {

/// What a slot's routing weight multiplies. Llama 4 needs kInput.
enum class WeightOn : std::uint8_t { kOutput, kInput };

/// Tokens and their routing, as moe_route writes it. It borrows the tensors.
struct ExpertInputs {
  const Tensor& x;        ///< [T, H]
  const Tensor& ids;      ///< i32 [T, k]; a slot whose id names no expert here adds nothing
  const Tensor& weights;  ///< f32 [T, k]
};

/// What moe_experts and moe_experts_w4 both take.
struct MoeExpertsOptions {
  std::span<std::byte> workspace{};      ///< aligned to 256 bytes
  const Tensor* gate_up_bias = nullptr;  ///< of x's type, [E, 2 I]
  const Tensor* down_bias = nullptr;     ///< of x's type, [E, H]
  Activation activation = Activation::kSilu;
  Gate gate = Gate::kHalves;
  float alpha = 1.0F;  ///< this and the next two are as for gated_activation
  float limit = 0.0F;
  float up_offset = 0.0F;
  WeightOn weight_on = WeightOn::kOutput;
  const Tensor* expert_map = nullptr;     ///< i32 [all experts]: each id's index here, or -1
  const Tensor* residual = nullptr;       ///< like y, which it may be
  const Tensor* live_tokens = nullptr;    ///< i32 [1]: later rows of y are left alone
  const Tensor* gate_up_scale = nullptr;  ///< f32 [E, 2 I], for quantised weights that are scaled by row
  const Tensor* down_scale = nullptr;     ///< f32 [E, H]
};

/// The weights are of x's type, or an 8-bit float. It borrows the tensors.
struct ExpertWeights {
  const Tensor& gate_up;                         ///< [E, 2 I, H], or [E, I, H] without a gate
  const Tensor& down;                            ///< [E, H, I]
  const Tensor* gate_up_block_scales = nullptr;  ///< f32 [E, 2 ceil(I / 128), ceil(H / 128)]
  const Tensor* down_block_scales = nullptr;     ///< f32 [E, ceil(H / 128), ceil(I / 128)]
};

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it.
inline std::array<Arg, 21> moe_experts_args(const ExpertInputs& in, const ExpertWeights& experts,
                                            const Tensor& y, const MoeExpertsOptions& options) noexcept {
  using detail::if_given;
  return {in.x,
          in.ids,
          in.weights,
          experts.gate_up,
          experts.down,
          y,
          if_given(options.gate_up_bias),
          if_given(options.down_bias),
          static_cast<int>(options.activation),
          static_cast<int>(options.gate),
          options.alpha,
          options.limit,
          options.up_offset,
          static_cast<int>(options.weight_on),
          if_given(options.expert_map),
          if_given(options.residual),
          if_given(options.live_tokens),
          if_given(options.gate_up_scale),
          if_given(options.down_scale),
          if_given(experts.gate_up_block_scales),
          if_given(experts.down_block_scales)};
}

/// y [T, H] = residual + the sum over each token's slots of its weight times its expert's output.
inline void moe_experts(const Runtime& runtime, const ExpertInputs& in, const ExpertWeights& experts,
                        const Tensor& y, const MoeExpertsOptions& options, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kMoeExperts, "moe_experts")(moe_experts_args(in, experts, y, options),
                                                               stream, options.workspace);
}

/// The bytes of workspace that such a call needs, which are linear in T * k.
inline std::size_t moe_experts_workspace_bytes(const Runtime& runtime, const ExpertInputs& in,
                                               const ExpertWeights& experts, const Tensor& y,
                                               const MoeExpertsOptions& options = {}) {
  const Op op = runtime.builtin(detail::Builtin::kMoeExperts, "moe_experts");
  return op.query(moe_experts_args(in, experts, y, options)).workspace_bytes;
}

}  // namespace kiln
