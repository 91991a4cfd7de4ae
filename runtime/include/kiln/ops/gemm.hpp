// Matrix products. docs/gemm.md has the types and the limits.
#pragma once

#include "kiln/ops/activation.hpp"

namespace kiln {

struct GemmOptions {
  const Tensor* bias = nullptr;  ///< [N]
  Activation activation = Activation::kNone;
  PerRow<float> a_scale = 1.0F;            ///< or f32 [] or [B * M]
  PerRow<float> w_scale = 1.0F;            ///< or f32 [] or [B * N]
  const Tensor* a_block_scales = nullptr;  ///< f32 [B?, M, ceil(K / 128)]
  const Tensor* w_block_scales = nullptr;  ///< f32 [B?, ceil(N / 128), ceil(K / 128)]
  std::span<std::byte> workspace{};        ///< needed only where a tuned row names a vendor's library
  Gate gate = Gate::kNone;                 ///< with one, y has N / 2 columns
  float alpha = 1.0F;                      ///< this and the next two are as for gated_activation
  float limit = 0.0F;
  float up_offset = 0.0F;
  const Tensor* residual = nullptr;     ///< like y, which it may be; it is added last
  bool constant_w = false;              ///< a promise that no kernel in flight writes w
  const Tensor* norm_weight = nullptr;  ///< [K], of a's type: each row of a goes through rmsnorm first
  float epsilon = 1e-6F;                ///< that norm's
};

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it.
inline std::array<Arg, 17> gemm_args(const Tensor& a, const Tensor& w, const Tensor& y,
                                     const GemmOptions& options) noexcept {
  return {a,
          w,
          y,
          detail::if_given(options.bias),
          static_cast<int>(options.activation),
          options.a_scale,
          options.w_scale,
          detail::if_given(options.a_block_scales),
          detail::if_given(options.w_block_scales),
          static_cast<int>(options.gate),
          options.alpha,
          options.limit,
          options.up_offset,
          detail::if_given(options.residual),
          options.constant_w,
          detail::if_given(options.norm_weight),
          options.epsilon};
}

/// With an operator opened by hand, say to name a variant.
inline void gemm(const Op& op, const Tensor& a, const Tensor& w, const Tensor& y,
                 const GemmOptions& options = {}, Stream stream = nullptr) {
  op(gemm_args(a, w, y, options), stream, options.workspace);
}

/// y [B?, M, N] = activation(a_scale * w_scale * a [B?, M, K] w [B?, N, K]^T + bias) + residual, in one
/// launch.
inline void gemm(const Runtime& runtime, const Tensor& a, const Tensor& w, const Tensor& y,
                 const GemmOptions& options = {}, Stream stream = nullptr) {
  gemm(runtime.builtin(detail::Builtin::kGemm, "gemm"), a, w, y, options, stream);
}

/// The bytes of workspace that such a call needs: 0 for Kiln's own kernels, and never over 32 MiB.
inline std::size_t gemm_workspace_bytes(const Runtime& runtime, const Tensor& a, const Tensor& w,
                                        const Tensor& y, const GemmOptions& options = {}) {
  return runtime.builtin(detail::Builtin::kGemm, "gemm").query(gemm_args(a, w, y, options)).workspace_bytes;
}

}  // namespace kiln
