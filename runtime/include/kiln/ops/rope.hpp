// Rotary position embeddings, and writing to a KV cache. docs/rope.md has the rules.
#pragma once

#include <cmath>

#include "kiln/kiln.hpp"

namespace kiln {

/// Pair i is elements i and i + R / 2, or if interleaved 2 i and 2 i + 1.
enum class RopeStyle : std::uint8_t { kNeox, kInterleaved };

/// It borrows the tensors.
struct Rotation {
  const Tensor& positions;  ///< i32 or i64 [L]
  const Tensor& cos_sin;    ///< [M, R], in f32 or q's type
  RopeStyle style = RopeStyle::kNeox;
  std::int32_t rotary_offset = 0;    ///< where in a head the R elements begin
  const Tensor* q_weight = nullptr;  ///< [D]; with it, each head is RMS-normalised first
  const Tensor* k_weight = nullptr;
  float epsilon = 1e-6F;
  float weight_offset = 0.0F;
};

/// Where new keys and values go. It borrows the tensors.
struct CacheSlots {
  const Tensor& slots;           ///< i32 or i64 [L]: page * N + row, or -1 for nowhere
  const Tensor& k_cache;         ///< [P, N, Hkv, D]
  const Tensor& v_cache;         ///< [P, N, Hkv, Dv]
  PerRow<float> k_scale = 1.0F;  ///< what is stored is divided by this; one for all, or one for each head
  PerRow<float> v_scale = 1.0F;
};

/// A `cos_sin` for so many positions, row after row. The angles are worked out in f64.
inline std::vector<float> rope_table(std::span<const double> frequencies, std::int64_t positions,
                                     double factor = 1.0) {
  const std::size_t pairs = frequencies.size();
  std::vector<float> table(detail::bytes_of(u8, {positions, 2, std::ssize(frequencies)}));
  for (std::size_t i = 0; i < table.size() / 2; ++i) {
    const std::size_t position = i / pairs, pair = i % pairs;
    const double angle = static_cast<double>(position) * frequencies[pair];
    table[(2 * position * pairs) + pair] = static_cast<float>(factor * std::cos(angle));
    table[(2 * position * pairs) + pairs + pair] = static_cast<float>(factor * std::sin(angle));
  }
  return table;
}

/// Rotates q [L, H, D] in place, and k [L, Hkv, D] unless it is null.
inline void rope(const Runtime& runtime, const Tensor& q, const Tensor* k, const Rotation& by,
                 Stream stream = nullptr) {
  using detail::if_given;
  runtime.builtin(detail::Builtin::kRope, "rope")(
      {q, if_given(k), by.positions, by.cos_sin, static_cast<int>(by.style), by.rotary_offset,
       if_given(by.q_weight), if_given(by.k_weight), by.epsilon, by.weight_offset},
      stream);
}

/// Writes k [L, Hkv, D] and v [L, Hkv, Dv] to their slots.
inline void kv_append(const Runtime& runtime, const Tensor& k, const Tensor& v, const CacheSlots& to,
                      Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kKvAppend, "kv_append")(
      {k, v, to.slots, to.k_cache, to.v_cache, to.k_scale, to.v_scale}, stream);
}

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it.
inline std::array<Arg, 16> rope_kv_append_args(const Tensor& q, const Tensor& k, const Tensor& v,
                                               const Rotation& by, const CacheSlots& to) noexcept {
  using detail::if_given;
  return {q,
          k,
          v,
          by.positions,
          by.cos_sin,
          to.slots,
          to.k_cache,
          to.v_cache,
          static_cast<int>(by.style),
          by.rotary_offset,
          if_given(by.q_weight),
          if_given(by.k_weight),
          by.epsilon,
          by.weight_offset,
          to.k_scale,
          to.v_scale};
}

/// rope and then kv_append, with the same bits, in one launch.
inline void rope_kv_append(const Runtime& runtime, const Tensor& q, const Tensor& k, const Tensor& v,
                           const Rotation& by, const CacheSlots& to, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kRopeKvAppend, "rope_kv_append")(rope_kv_append_args(q, k, v, by, to),
                                                                    stream);
}

}  // namespace kiln
