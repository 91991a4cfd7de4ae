// Matrix products whose groups of rows each have their own weights. docs/gemm.md has the rules.
#pragma once

#include "kiln/ops/activation.hpp"

namespace kiln {

struct GroupedGemmOptions {
  const Tensor* offsets = nullptr;  ///< i32 [E + 1]: each group's first row; by default groups are M / E rows
  const Tensor* counts = nullptr;   ///< i32 [E]: only so many of each group's first rows are live
  const Tensor* bias = nullptr;     ///< [E, N]
  Activation activation = Activation::kNone;
  Gate gate = Gate::kNone;  ///< with one, y has N / 2 columns
  float alpha = 1.0F;       ///< this and the next two are as for gated_activation
  float limit = 0.0F;
  float up_offset = 0.0F;
  PerRow<float> a_scale = 1.0F;            ///< or f32 [] or [M]
  PerRow<float> w_scale = 1.0F;            ///< or f32 [] or [E * N]
  const Tensor* a_block_scales = nullptr;  ///< f32 [M, ceil(K / 128)]
  const Tensor* w_block_scales = nullptr;  ///< f32 [E, ceil(N / 128), ceil(K / 128)]
  std::int32_t expected_rows = 0;          ///< a group's typical size, which picks the tile; 0 means M / E
};

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it.
inline std::array<Arg, 16> grouped_gemm_args(const Tensor& a, const Tensor& w, const Tensor& y,
                                             const GroupedGemmOptions& options) noexcept {
  using detail::if_given;
  return {a,
          w,
          y,
          if_given(options.offsets),
          if_given(options.counts),
          if_given(options.bias),
          static_cast<int>(options.activation),
          static_cast<int>(options.gate),
          options.alpha,
          options.limit,
          options.up_offset,
          options.a_scale,
          options.w_scale,
          if_given(options.a_block_scales),
          if_given(options.w_block_scales),
          options.expected_rows};
}

/// Multiplies each live row of group e in a [M, K] by w[e] of w [E, N, K], into y [M, N]. Other rows of y are
/// left alone. It needs no workspace.
inline void grouped_gemm(const Runtime& runtime, const Tensor& a, const Tensor& w, const Tensor& y,
                         const GroupedGemmOptions& options = {}, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kGroupedGemm, "grouped_gemm")(grouped_gemm_args(a, w, y, options), stream);
}

}  // namespace kiln
