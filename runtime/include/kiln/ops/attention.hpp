// Softmax attention over a KV cache. docs/attention.md has the rules.
#pragma once

#include "kiln/kiln.hpp"

namespace kiln {

/// It borrows the tensors. Offsets and lengths are i32 or i64.
struct AttentionOptions {
  const Tensor* q_offsets = nullptr;   ///< [B + 1]; without it each sequence has L / B queries
  const Tensor* page_table = nullptr;  ///< i32 [B, W], for a paged cache; it needs kv_lens
  const Tensor* kv_offsets = nullptr;  ///< [B + 1], for packed keys
  const Tensor* kv_lens = nullptr;     ///< [B]; without it each sequence has all its rows
  const Tensor* kv_starts = nullptr;   ///< [B]: rows of padding before each sequence's keys
  float scale = 0.0F;                  ///< 0 stands for 1 / sqrt(D)
  bool causal = false;                 ///< the last query stands at the last key
  std::int32_t window_left = -1;       ///< keys that a query sees before its own; -1 for all
  std::int32_t window_right = -1;
  float softcap = 0.0F;
  const Tensor* alibi_slopes = nullptr;  ///< f32 [H]
  const Tensor* sinks = nullptr;         ///< f32 [H]
  PerRow<float> k_scale = 1.0F;          ///< one for all, or one for each key head
  PerRow<float> v_scale = 1.0F;
  const Tensor* lse = nullptr;  ///< f32 [L, H], which is written
  std::int32_t max_q_len = 0;   ///< a hint; a wrong one costs only time
  bool batch_invariant = false;
};

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it.
inline std::array<Arg, 21> attention_args(const Tensor& q, const Tensor& k, const Tensor& v,
                                          const Tensor& out, const AttentionOptions& options) noexcept {
  using detail::if_given;
  return {q,
          k,
          v,
          out,
          if_given(options.q_offsets),
          if_given(options.page_table),
          if_given(options.kv_offsets),
          if_given(options.kv_lens),
          if_given(options.kv_starts),
          options.scale,
          options.causal,
          options.window_left,
          options.window_right,
          options.softcap,
          if_given(options.alibi_slopes),
          if_given(options.sinks),
          options.k_scale,
          options.v_scale,
          if_given(options.lse),
          options.max_q_len,
          options.batch_invariant};
}

/// It is at most 64 MiB, and is the same for any number of tokens and sequences.
inline std::size_t attention_workspace_bytes(const Runtime& runtime, const Tensor& q, const Tensor& k,
                                             const Tensor& v, const Tensor& out,
                                             const AttentionOptions& options) {
  return runtime.builtin(detail::Builtin::kAttention, "attention")
      .query(attention_args(q, k, v, out, options))
      .workspace_bytes;
}

/// out [L, H, Dv] = softmax(scale q k^T) v, for q [L, H, D], k [P, N, Hkv, D] and v [P, N, Hkv, Dv].
inline void attention(const Runtime& runtime, const Tensor& q, const Tensor& k, const Tensor& v,
                      const Tensor& out, const AttentionOptions& options, std::span<std::byte> workspace,
                      Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kAttention, "attention")(attention_args(q, k, v, out, options), stream,
                                                            workspace);
}

/// It borrows the tensors. The last members are as in AttentionOptions.
struct MlaInputs {
  const Tensor& q_latent;    ///< [L, H, C]
  const Tensor& q_rope;      ///< [L, H, R]
  const Tensor& latent;      ///< [P, N, C]
  const Tensor& rope;        ///< [P, N, R]
  const Tensor& page_table;  ///< i32 [B, W]
  const Tensor& kv_lens;     ///< [B]
  float scale;               ///< the model's own, which is not 1 / sqrt(C + R)
  const Tensor* q_offsets = nullptr;
  PerRow<float> kv_scale = 1.0F;
  bool causal = true;
  const Tensor* lse = nullptr;
  std::int32_t max_q_len = 0;
  bool batch_invariant = false;
};

inline std::array<Arg, 14> mla_decode_args(const MlaInputs& in, const Tensor& out) noexcept {
  return {in.q_latent,  in.q_rope,         in.latent,
          in.rope,      in.page_table,     in.kv_lens,
          out,          in.scale,          detail::if_given(in.q_offsets),
          in.kv_scale,  in.causal,         detail::if_given(in.lse),
          in.max_q_len, in.batch_invariant};
}

inline std::size_t mla_decode_workspace_bytes(const Runtime& runtime, const MlaInputs& inputs,
                                              const Tensor& out) {
  return runtime.builtin(detail::Builtin::kMlaDecode, "mla_decode")
      .query(mla_decode_args(inputs, out))
      .workspace_bytes;
}

/// out [L, H, C] = softmax(scale (q_latent latent^T + q_rope rope^T)) latent.
inline void mla_decode(const Runtime& runtime, const MlaInputs& inputs, const Tensor& out,
                       std::span<std::byte> workspace, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kMlaDecode, "mla_decode")(mla_decode_args(inputs, out), stream, workspace);
}

struct AttentionMergeOptions {
  const Tensor* other = nullptr;      ///< [L, H, Dv]: one more part, which may be the output
  const Tensor* other_lse = nullptr;  ///< f32 [L, H]
  const Tensor* lse = nullptr;        ///< f32 [L, H], which is written, and may be other_lse
};

/// Joins parts [S, L, H, Dv], which are results over disjoint sets of keys, by their part_lse [S, L, H].
inline void attention_merge(const Runtime& runtime, const Tensor& parts, const Tensor& part_lse,
                            const Tensor& out, const AttentionMergeOptions& options = {},
                            Stream stream = nullptr) {
  using detail::if_given;
  runtime.builtin(detail::Builtin::kAttentionMerge, "attention_merge")(
      {parts, part_lse, if_given(options.other), if_given(options.other_lse), out, if_given(options.lse)},
      stream);
}

}  // namespace kiln
