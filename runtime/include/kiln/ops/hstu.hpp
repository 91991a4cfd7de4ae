// HSTU attention over packed sequences. docs/hstu.md has the rules.
#pragma once

#include "kiln/kiln.hpp"

namespace kiln {

enum class TimeBuckets : std::uint8_t { kSqrt, kLog };

/// What both directions take. It borrows the tensors.
struct HstuInputs {
  const Tensor& q;            ///< [L, H, Dqk]
  const Tensor& k;            ///< [L, H, Dqk]
  const Tensor& v;            ///< [L, H, Dv]
  const Tensor& seq_offsets;  ///< i64 or i32 [B + 1]
  std::int32_t max_seq_len;   ///< bounds the lengths, and divides the result
  float alpha;
  const Tensor* num_targets = nullptr;  ///< i64 or i32 [B]
  std::int32_t max_attn_len = 0;
  std::int32_t contextual_seq_len = 0;
  const Tensor* timestamps = nullptr;   ///< i64 [B, max_seq_len + 1]
  const Tensor* ts_weights = nullptr;   ///< [buckets + 1]
  const Tensor* pos_weights = nullptr;  ///< [2 P - 1]
  TimeBuckets bucket_fn = TimeBuckets::kSqrt;
  float time_bucket_incr = 60.0F;
  float time_bucket_div = 1.0F;
  float time_delta = 0.0F;
  bool causal = true;  ///< if false, a token also sees those at later positions
};

struct HstuOutput {
  const Tensor& out;  ///< [L, H, Dv]
  std::int32_t last_queries =
      0;  ///< if not 0, q and out have only so many rows a sequence, for its last tokens
};

struct HstuGradients {
  const Tensor& dout;
  const Tensor& dq;
  const Tensor& dk;
  const Tensor& dv;
  const Tensor* d_ts_weights = nullptr;
  const Tensor* d_pos_weights = nullptr;
};

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it.
inline std::array<Arg, 19> hstu_args(const HstuInputs& in, const HstuOutput& output) {
  using detail::if_given;
  return {in.q,
          in.k,
          in.v,
          in.seq_offsets,
          output.out,
          in.max_seq_len,
          in.alpha,
          if_given(in.num_targets),
          in.max_attn_len,
          in.contextual_seq_len,
          if_given(in.timestamps),
          if_given(in.ts_weights),
          if_given(in.pos_weights),
          static_cast<int>(in.bucket_fn),
          in.time_bucket_incr,
          in.time_bucket_div,
          in.time_delta,
          output.last_queries,
          in.causal};
}

inline std::array<Arg, 23> hstu_args(const HstuInputs& in, const HstuGradients& gradients) {
  using detail::if_given;
  return {in.q,
          in.k,
          in.v,
          in.seq_offsets,
          gradients.dout,
          gradients.dq,
          gradients.dk,
          gradients.dv,
          in.max_seq_len,
          in.alpha,
          if_given(in.num_targets),
          in.max_attn_len,
          in.contextual_seq_len,
          if_given(in.timestamps),
          if_given(in.ts_weights),
          if_given(in.pos_weights),
          static_cast<int>(in.bucket_fn),
          in.time_bucket_incr,
          in.time_bucket_div,
          in.time_delta,
          if_given(gradients.d_ts_weights),
          if_given(gradients.d_pos_weights),
          in.causal};
}

namespace detail {

inline Op hstu_forward(const Runtime& runtime) { return runtime.builtin(Builtin::kHstu, "hstu_attention"); }

inline Op hstu_backward(const Runtime& runtime) {
  return runtime.builtin(Builtin::kHstuBackward, "hstu_attention_backward");
}

}  // namespace detail

/// What is enough for these sizes is enough for smaller ones.
inline std::size_t hstu_workspace_bytes(const Runtime& runtime, const HstuInputs& inputs,
                                        const HstuOutput& output) {
  return detail::hstu_forward(runtime).query(hstu_args(inputs, output)).workspace_bytes;
}

inline std::size_t hstu_workspace_bytes(const Runtime& runtime, const HstuInputs& inputs,
                                        const HstuGradients& gradients) {
  return detail::hstu_backward(runtime).query(hstu_args(inputs, gradients)).workspace_bytes;
}

/// out = mask(silu(alpha q k^T + bias)) v / max_seq_len.
inline void hstu_attention(const Runtime& runtime, const HstuInputs& inputs, const HstuOutput& output,
                           std::span<std::byte> workspace, Stream stream = nullptr) {
  detail::hstu_forward(runtime)(hstu_args(inputs, output), stream, workspace);
}

/// Overwrites the gradients. It needs nothing from the forward call.
inline void hstu_attention_backward(const Runtime& runtime, const HstuInputs& inputs,
                                    const HstuGradients& gradients, std::span<std::byte> workspace,
                                    Stream stream = nullptr) {
  detail::hstu_backward(runtime)(hstu_args(inputs, gradients), stream, workspace);
}

}  // namespace kiln
