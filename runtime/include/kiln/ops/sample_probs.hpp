// Token sampling from probabilities. docs/sampling.md defines the filters and the edge cases.
#pragma once

#include "kiln/ops/sample.hpp"

namespace kiln {

/// A value for each row is by the output's position.
struct SampleProbsOptions {
  PerRow<std::int32_t> top_k = 0;  ///< 0 is off
  PerRow<float> top_p = 1.0F;
  PerRow<float> min_p = 0.0F;
  FilterOrder order = FilterOrder::kTopKFirst;
  Seed seed{};
  PerRow<std::uint64_t> offset = 0;  ///< add 1 for each new draw from a seed
  const Tensor* indices = nullptr;   ///< i32 or i64: the row that each token is drawn from
  const Tensor* valid = nullptr;     ///< u8, like `tokens`: set to 0 where there was nothing to draw, else 1
};

/// Draws `tokens` (i32, one for each row or index) from `probs` [B, V], whose rows may have any sum.
inline void sample_probs(const Runtime& runtime, const Tensor& probs, const Tensor& tokens,
                         const SampleProbsOptions& options = {}, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kSampleProbs, "sample_probs")(
      {probs, tokens, detail::if_given(options.valid), options.top_k, options.top_p, options.min_p,
       static_cast<int>(options.order), options.seed, options.offset, detail::if_given(options.indices)},
      stream);
}

struct RenormOptions {
  PerRow<std::int32_t> top_k = 0;
  PerRow<float> top_p = 1.0F;
  PerRow<float> min_p = 0.0F;
  FilterOrder order = FilterOrder::kTopKFirst;
};

/// Writes the distribution that sample_probs would draw from.
inline void renorm_probs(const Runtime& runtime, const Tensor& probs, const Tensor& renormed,
                         const RenormOptions& options = {}, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kRenormProbs, "renorm_probs")(
      {probs, renormed, options.top_k, options.top_p, options.min_p, static_cast<int>(options.order)},
      stream);
}

struct SampleChainOptions {
  Seed seed{};
  PerRow<std::uint64_t> offset = 0;
  const Tensor* emitted = nullptr;   ///< i32 [B]: the accepted prefix's length is added
  const Tensor* accepted = nullptr;  ///< i32 [B]: so is that, plus a fresh test of each later step
  const Tensor* valid = nullptr;     ///< u8 [B]
};

/// From a draft of n tokens (i32 [B, n]), its probabilities [B, n, V] and the target's [B, n + 1, V], fills
/// `tokens` (i32 [B, n + 1]) with the accepted prefix, one new token, and then -1.
inline void sample_chain(const Runtime& runtime, const Tensor& draft_probs, const Tensor& draft_tokens,
                         const Tensor& target_probs, const Tensor& tokens,
                         const SampleChainOptions& options = {}, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kSampleChain, "sample_chain")(
      {draft_probs, draft_tokens, target_probs, tokens, detail::if_given(options.valid), options.seed,
       options.offset, detail::if_given(options.emitted), detail::if_given(options.accepted)},
      stream);
}

}  // namespace kiln
