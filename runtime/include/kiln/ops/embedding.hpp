// Looking up tokens' embeddings, and beginning a decode step. docs/embedding.md has the rules.
#pragma once

#include "kiln/kiln.hpp"

namespace kiln {

/// y [M, N] = the rows of table [V, N] that tokens (i32 or i64 [M]) name. Any other id gives zeros.
inline void embedding(const Runtime& runtime, const Tensor& tokens, const Tensor& table, const Tensor& y,
                      Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kEmbedding, "embedding")({tokens, table, y}, stream);
}

/// Where the sequences of a batch stand in a paged cache. It borrows the tensors.
struct DecodeState {
  const Tensor& kv_lens;     ///< i32 or i64 [M]: each grows by one, unless it is 0 or has filled its pages
  const Tensor& page_table;  ///< i32 [M, W]
  std::int32_t page_size;
  const Tensor& positions;          ///< i32 or i64 [M]: set to the lengths before the call
  const Tensor& slots;              ///< i32 or i64 [M]: set to where the new keys go, or to -1
  const Tensor* history = nullptr;  ///< i32 [M, C]: each token is stored at its position % C
};

/// A call's arguments, for an operator that was opened by hand, or to bind or prepare it.
inline std::array<Arg, 9> decode_inputs_args(const Tensor& tokens, const Tensor& table, const Tensor& y,
                                             const DecodeState& state) noexcept {
  return {tokens,
          table,
          y,
          state.kv_lens,
          state.page_table,
          state.page_size,
          state.positions,
          state.slots,
          detail::if_given(state.history)};
}

/// embedding, in a launch that also moves each sequence on by one token.
inline void decode_inputs(const Runtime& runtime, const Tensor& tokens, const Tensor& table, const Tensor& y,
                          const DecodeState& state, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kDecodeInputs, "decode_inputs")(
      decode_inputs_args(tokens, table, y, state), stream);
}

}  // namespace kiln
