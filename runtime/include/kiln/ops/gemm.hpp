// Matrix products. docs/gemm.md has the types and the limits.
#pragma once

#include "kiln/kiln.hpp"

namespace kiln {

/// GELU is the tanh form.
enum class Activation : std::uint8_t { kNone, kRelu, kGelu, kSilu };

struct GemmOptions {
  const Tensor* bias = nullptr;  ///< [N], of y's type
  Activation activation = Activation::kNone;
  PerRow<float> a_scale = 1.0F;            ///< or f32 [] or [B * M]
  PerRow<float> w_scale = 1.0F;            ///< or f32 [] or [B * N]
  const Tensor* a_block_scales = nullptr;  ///< f32 [B?, M, ceil(K / 128)]
  const Tensor* w_block_scales = nullptr;  ///< f32 [B?, ceil(N / 128), ceil(K / 128)]
  std::span<std::byte> workspace{};        ///< needed only where a tuned row names a vendor's library
};

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it.
inline std::array<Arg, 9> gemm_args(const Tensor& a, const Tensor& w, const Tensor& y,
                                    const GemmOptions& options) noexcept {
  return {a,
          w,
          y,
          detail::if_given(options.bias),
          static_cast<int>(options.activation),
          options.a_scale,
          options.w_scale,
          detail::if_given(options.a_block_scales),
          detail::if_given(options.w_block_scales)};
}

/// With an operator opened by hand, say to name a variant.
inline void gemm(const Op& op, const Tensor& a, const Tensor& w, const Tensor& y,
                 const GemmOptions& options = {}, Stream stream = nullptr) {
  op(gemm_args(a, w, y, options), stream, options.workspace);
}

/// y [B?, M, N] = activation(a_scale * w_scale * a [B?, M, K] w [B?, N, K]^T + bias), in one launch.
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
