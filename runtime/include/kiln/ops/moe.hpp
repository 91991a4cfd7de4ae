// Routing tokens to a mixture of experts. docs/moe.md has the rules.
#pragma once

#include "kiln/kiln.hpp"

namespace kiln {

enum class ExpertScore : std::uint8_t { kSoftmax, kSigmoid, kSqrtSoftplus };

struct MoeRouteOptions {
  ExpertScore score = ExpertScore::kSoftmax;
  const Tensor* bias = nullptr;  ///< f32, f16 or bf16 [E]: it moves the choice, and not the weights
  std::int32_t groups = 1;
  std::int32_t groups_kept = 1;
  bool renormalize = true;
  float scale = 1.0F;
  const Tensor* shared_logits = nullptr;  ///< [T, S]: `weights` then has S more columns, for their sigmoids
  const Tensor* source_rows = nullptr;    ///< [T, k]: set to slot * T + token
};

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it.
inline std::array<Arg, 12> moe_route_args(const Tensor& logits, std::int32_t k, const Tensor& weights,
                                          const Tensor& ids, const MoeRouteOptions& options) noexcept {
  return {logits,
          k,
          weights,
          ids,
          static_cast<int>(options.score),
          detail::if_given(options.bias),
          options.groups,
          options.groups_kept,
          options.renormalize,
          options.scale,
          detail::if_given(options.shared_logits),
          detail::if_given(options.source_rows)};
}

/// From `logits` [T, E], fills `weights` (f32 [T, k]) and `ids` (i32 or i64 [T, k]). All take any row stride.
inline void moe_route(const Runtime& runtime, const Tensor& logits, std::int32_t k, const Tensor& weights,
                      const Tensor& ids, const MoeRouteOptions& options = {}, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kMoeRoute, "moe_route")(moe_route_args(logits, k, weights, ids, options),
                                                           stream);
}

/// How an entry names its pair.
enum class SortLayout : std::uint8_t {
  kPacked,  ///< slot * 2^24 + token, padded by k * 2^24 + T
  kFlat,    ///< token * k + slot, padded by T * k
};

struct MoeSortOptions {
  std::int32_t block_size = 32;
  SortLayout layout = SortLayout::kPacked;
  const Tensor* weights = nullptr;          ///< f32, f16 or bf16 [T, k]; needs `sorted_weights`
  const Tensor* sorted_weights = nullptr;   ///< f32, like `entries`: set to those, and to 0 for padding
  const Tensor* block_remaining = nullptr;  ///< like `block_experts`: set to the expert's pairs from there on
  const Tensor* expert_mask = nullptr;      ///< [experts]: 0 skips an expert
  const Tensor* live_tokens = nullptr;      ///< [1]: only so many of the T are sorted
  const Tensor* expert_map = nullptr;       ///< with it, an id is a place in this list of experts
  const Tensor* offsets = nullptr;  ///< [experts + 1]: set to where each run starts, and the last ends
};

/// The least lengths of moe_sort's outputs. Longer `entries` need a block for each `block_size` of them.
struct MoeSortSizes {
  constexpr MoeSortSizes(std::int64_t tokens, std::int64_t k, std::int64_t experts,
                         std::int64_t block_size = 32)
      : entries((tokens * k) + (experts * (block_size - 1))),
        blocks(block_size > 0 ? (entries + block_size - 1) / block_size : 0) {}

  std::int64_t entries;
  std::int64_t blocks;
};

/// Groups the pairs of `ids` [T, k] by expert. All integers are i32 or i64; `totals` [2] gets the padded
/// length and the number of live tokens.
inline void moe_sort(const Runtime& runtime, const Tensor& ids, std::int32_t experts, const Tensor& entries,
                     const Tensor& block_experts, const Tensor& totals, const MoeSortOptions& options = {},
                     Stream stream = nullptr) {
  using detail::if_given;
  std::int64_t pairs = 1;
  for (const std::int64_t extent : ids.shape()) pairs *= extent;
  const std::int64_t spare =
      entries.shape().size() == 1
          ? entries.shape()[0] - MoeSortSizes(pairs, 1, experts, options.block_size).entries
          : 0;
  runtime.builtin(detail::Builtin::kMoeSort, "moe_sort")(
      {ids, experts, entries, block_experts, totals, options.block_size, static_cast<int>(options.layout),
       if_given(options.weights), if_given(options.sorted_weights), if_given(options.block_remaining),
       if_given(options.expert_mask), if_given(options.live_tokens), std::max<std::int64_t>(spare, 0),
       if_given(options.expert_map), if_given(options.offsets)},
      stream);
}

}  // namespace kiln
