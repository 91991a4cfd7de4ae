// The k largest or smallest of each row. docs/topk.md has the rules.
#pragma once

#include "kiln/kiln.hpp"

namespace kiln {

struct TopkOptions {
  bool largest = true;
  bool sorted = true;               ///< the best first; or else by ascending index
  const Tensor* starts = nullptr;   ///< i32 or i64 [B]: each row's first column
  const Tensor* ends = nullptr;     ///< i32 or i64 [B]: one past its last
  const Tensor* lengths = nullptr;  ///< i32 or i64 [B / next_n], in place of `ends`: see topk_decode
  std::int32_t next_n = 1;
  std::span<std::byte> workspace{};  ///< x's size is always enough. Off Hopper, it makes few long rows faster
};

/// With an operator opened by hand, say to name a strategy. `values` may be null.
inline void topk(const Op& op, const Tensor& x, std::int32_t k, const Tensor* values, const Tensor& indices,
                 const TopkOptions& options = {}, Stream stream = nullptr) {
  op({x, k, detail::if_given(values), indices, options.largest, options.sorted,
      detail::if_given(options.starts), detail::if_given(options.ends), detail::if_given(options.lengths),
      options.next_n, !options.workspace.empty()},
     stream, options.workspace);
}

/// From x [B, N], fills `values` [B, k] and `indices` (i32 or i64 [B, k]). A short row is padded with 0 and
/// -1.
inline void topk(const Runtime& runtime, const Tensor& x, std::int32_t k, const Tensor& values,
                 const Tensor& indices, const TopkOptions& options = {}, Stream stream = nullptr) {
  topk(runtime.builtin(detail::Builtin::kTopk, "topk"), x, k, &values, indices, options, stream);
}

/// The columns of the k largest in [starts[r], ends[r]) of each row r, ascending.
inline void topk_prefill(const Runtime& runtime, const Tensor& x, std::int32_t k, const Tensor& starts,
                         const Tensor& ends, const Tensor& indices, Stream stream = nullptr,
                         std::span<std::byte> workspace = {}) {
  topk(runtime.builtin(detail::Builtin::kTopk, "topk"), x, k, nullptr, indices,
       {.sorted = false, .starts = &starts, .ends = &ends, .workspace = workspace}, stream);
}

/// Likewise for `next_n` rows a sequence: its last row has lengths[sequence] columns, and each before one
/// fewer.
inline void topk_decode(const Runtime& runtime, const Tensor& x, std::int32_t k, const Tensor& lengths,
                        std::int32_t next_n, const Tensor& indices, Stream stream = nullptr,
                        std::span<std::byte> workspace = {}) {
  topk(runtime.builtin(detail::Builtin::kTopk, "topk"), x, k, nullptr, indices,
       {.sorted = false, .lengths = &lengths, .next_n = next_n, .workspace = workspace}, stream);
}

}  // namespace kiln
