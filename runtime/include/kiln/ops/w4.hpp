// Four-bit weights: packing a checkpoint, and the products that read the result. docs/gemm.md and docs/moe.md
// have the rules, and docs/formats.md has the packed form.
#pragma once

#include <numeric>

#include "kiln/ops/moe_experts.hpp"

namespace kiln {

/// The version of the form that pack_w4 writes. Store it with packed tensors, since they have no header.
constexpr int kPackedW4Version = 1;

/// How a checkpoint stores its weights. kGptq is the first version, which stores each zero point less one.
enum class W4Format : std::uint8_t { kGptq, kGptqV2, kAwq, kPackQuantized, kMxfp4, kNvfp4 };

/// How packed weights decode.
enum class W4Kind : std::uint8_t { kInt4, kMxfp4, kNvfp4 };

constexpr W4Kind kind_of(W4Format format) noexcept {
  return format == W4Format::kMxfp4   ? W4Kind::kMxfp4
         : format == W4Format::kNvfp4 ? W4Kind::kNvfp4
                                      : W4Kind::kInt4;
}

/// The extents of pack_w4's outputs, for a matrix of [n, k].
struct PackedW4Sizes {
  constexpr PackedW4Sizes(std::int64_t n, std::int64_t k, W4Kind kind = W4Kind::kInt4,
                          std::int64_t group_size = 128)
      : rows((n + 63) / 64 * 64), row_bytes((k + 63) / 64 * 32) {
    const std::int64_t group = kind == W4Kind::kMxfp4 ? 32 : kind == W4Kind::kNvfp4 ? 16 : group_size;
    if (group > 0) groups = ((2 * row_bytes) + group - 1) / group;
  }

  std::int64_t rows;
  std::int64_t row_bytes;
  std::int64_t groups = row_bytes > 0 ? 1 : 0;
};

/// A packed matrix, or with a first axis E a stack of them. It borrows the tensors.
struct PackedW4 {
  const Tensor& codes;            ///< u8 [E?, rows, row_bytes], in the terms of PackedW4Sizes
  const Tensor& scales;           ///< [E?, groups, rows], of the checkpoint's type
  const Tensor* zeros = nullptr;  ///< u8, shaped like the scales; without it, int4's zero point is 8
};

/// A matrix as a checkpoint stores it. It borrows the tensors.
struct CheckpointW4 {
  W4Format format;
  const Tensor& codes;
  const Tensor& scales;
  const Tensor* zeros = nullptr;  ///< GPTQ and AWQ need them, and the packed form then does too
  std::int32_t group_size = 128;  ///< 32, 64, 128, or 0 for the whole row; the float formats fix their own
  const Tensor* order = nullptr;  ///< i32 [K], from order_of_groups; gemm_w4 must be given it too
};

/// Turns a checkpoint's `g_idx`, which names each column's group, into the `order` that puts each group's
/// columns together. It throws unless the groups are numbered from 0 and all but the last are whole.
inline std::vector<std::int32_t> order_of_groups(std::span<const std::int32_t> g_idx,
                                                 std::int32_t group_size = 128) {
  const auto refuse = [](const std::string& why) { throw Error(KILN_INVALID_ARGUMENT, why.c_str()); };
  if (group_size != 32 && group_size != 64 && group_size != 128 && group_size != 0)
    refuse("'group_size' is " + std::to_string(group_size) +
           "; it must be 32, 64, 128, or 0 for the whole row");
  if (g_idx.size() > INT32_MAX) refuse("'g_idx' has more columns than an i32 can number");
  std::vector<std::int32_t> order(g_idx.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int32_t column) { return std::pair(g_idx[column], column); });
  const std::int64_t columns = std::ssize(g_idx), whole = group_size != 0 ? group_size : columns;
  for (std::int64_t place = 0; place < columns; ++place) {
    const std::int64_t found = g_idx[order[place]], wanted = place / whole;
    if (found == wanted) continue;
    // A smaller number belongs to a group that is too large, and a larger one follows a group that is too
    // small.
    const std::int64_t broken = std::min(found, wanted);
    const std::int64_t needed = broken < 0 ? 0 : std::min(whole, columns - (broken * whole));
    refuse("'g_idx' gives group " + std::to_string(broken) + ' ' +
           std::to_string(std::ranges::count(g_idx, broken)) + " columns, and it must have " +
           std::to_string(needed) +
           "; groups are numbered from 0 and all but the last are whole, which a slice of K seldom keeps");
  }
  return order;
}

/// Fills the tensors of `to`. It runs once, at load, and needs no workspace.
inline void pack_w4(const Runtime& runtime, const CheckpointW4& from, const PackedW4& to,
                    Stream stream = nullptr) {
  using detail::if_given;
  runtime.builtin(detail::Builtin::kPackW4, "pack_w4")(
      {from.codes, from.scales, to.codes, to.scales, static_cast<int>(from.format), from.group_size,
       if_given(from.zeros), if_given(to.zeros), if_given(from.order)},
      stream);
}

struct GemmW4Options {
  W4Kind kind = W4Kind::kInt4;
  std::int32_t group_size = 128;     ///< as pack_w4 was given
  const Tensor* order = nullptr;     ///< as pack_w4 was given
  std::span<std::byte> workspace{};  ///< needed only with `order`; aligned to 256 bytes
  PerRow<float> w_scale = 1.0F;      ///< or f32 [] or [N]; it takes NVFP4's tensor scale, as a multiplier
  const Tensor* bias = nullptr;      ///< [N]
  Activation activation = Activation::kNone;
  Gate gate = Gate::kNone;  ///< with one, y has N / 2 columns
  float alpha = 1.0F;       ///< this and the next two are as for gated_activation
  float limit = 0.0F;
  float up_offset = 0.0F;
  const Tensor* residual = nullptr;  ///< like y, which it may be; it is added last
  bool constant_w = false;           ///< a promise that no kernel in flight writes the packed tensors
};

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it.
inline std::array<Arg, 17> gemm_w4_args(const Tensor& a, const PackedW4& w, const Tensor& y,
                                        const GemmW4Options& options) noexcept {
  using detail::if_given;
  return {a,
          w.codes,
          w.scales,
          y,
          static_cast<int>(options.kind),
          options.group_size,
          if_given(w.zeros),
          if_given(options.order),
          options.w_scale,
          if_given(options.bias),
          static_cast<int>(options.activation),
          static_cast<int>(options.gate),
          options.alpha,
          options.limit,
          options.up_offset,
          if_given(options.residual),
          options.constant_w};
}

/// y [M, N] = activation(w_scale * a [M, K] w^T + bias) + residual, for a of bf16 or f16.
inline void gemm_w4(const Runtime& runtime, const Tensor& a, const PackedW4& w, const Tensor& y,
                    const GemmW4Options& options = {}, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kGemmW4, "gemm_w4")(gemm_w4_args(a, w, y, options), stream,
                                                       options.workspace);
}

/// The bytes of workspace that such a call needs: 0 without `order`.
inline std::size_t gemm_w4_workspace_bytes(const Runtime& runtime, const Tensor& a, const PackedW4& w,
                                           const Tensor& y, const GemmW4Options& options = {}) {
  const Op op = runtime.builtin(detail::Builtin::kGemmW4, "gemm_w4");
  return op.query(gemm_w4_args(a, w, y, options)).workspace_bytes;
}

struct ExpertWeightsW4 {
  PackedW4 gate_up;           ///< from [E, 2 I, H], or [E, I, H] without a gate
  PackedW4 down;              ///< from [E, H, I]
  std::int32_t intermediate;  ///< I, which the padded shapes do not tell
  W4Kind kind = W4Kind::kInt4;
  std::int32_t group_size = 128;
};

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it.
inline std::array<Arg, 26> moe_experts_w4_args(const ExpertInputs& in, const ExpertWeightsW4& experts,
                                               const Tensor& y, const MoeExpertsOptions& options) noexcept {
  using detail::if_given;
  return {in.x,
          in.ids,
          in.weights,
          experts.gate_up.codes,
          experts.gate_up.scales,
          experts.down.codes,
          experts.down.scales,
          y,
          experts.intermediate,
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
          static_cast<int>(experts.kind),
          experts.group_size,
          if_given(experts.gate_up.zeros),
          if_given(experts.down.zeros)};
}

/// moe_experts with packed weights. The options' scales by row take NVFP4's tensor scales, as multipliers.
inline void moe_experts_w4(const Runtime& runtime, const ExpertInputs& in, const ExpertWeightsW4& experts,
                           const Tensor& y, const MoeExpertsOptions& options, Stream stream = nullptr) {
  const Op op = runtime.builtin(detail::Builtin::kMoeExpertsW4, "moe_experts_w4");
  op(moe_experts_w4_args(in, experts, y, options), stream, options.workspace);
}

/// The bytes of workspace that such a call needs, which are linear in T * k.
inline std::size_t moe_experts_w4_workspace_bytes(const Runtime& runtime, const ExpertInputs& in,
                                                  const ExpertWeightsW4& experts, const Tensor& y,
                                                  const MoeExpertsOptions& options = {}) {
  const Op op = runtime.builtin(detail::Builtin::kMoeExpertsW4, "moe_experts_w4");
  return op.query(moe_experts_w4_args(in, experts, y, options)).workspace_bytes;
}

}  // namespace kiln
