// Token sampling from logits. docs/sampling.md defines the filters and the edge cases.
#pragma once

#include "kiln/kiln.hpp"

namespace kiln {

/// What top-p is measured on: the top k, renormalised, or the whole row.
enum class FilterOrder : std::uint8_t { kTopKFirst, kJoint };

struct SampleOptions {
  PerRow<float> temperature = 1.0F;  ///< 0 is greedy
  PerRow<std::int32_t> top_k = 0;    ///< 0 is off
  PerRow<float> top_p = 1.0F;
  PerRow<float> min_p = 0.0F;
  PerRow<std::uint64_t> seed = 0;
  PerRow<std::uint64_t> offset = 0;  ///< add 1 for each new draw from a seed
  FilterOrder order = FilterOrder::kTopKFirst;
  const Tensor* valid = nullptr;  ///< u8 [B]: set to 0 where a row had nothing to draw, else 1
};

/// With an operator opened by hand, say to name a variant.
inline void sample(const Op& op, const Tensor& logits, const Tensor& tokens,
                   const SampleOptions& options = {}, Stream stream = nullptr) {
  op({logits, tokens, options.valid != nullptr ? Arg(*options.valid) : Arg(), options.temperature,
      options.top_k, options.top_p, options.min_p, options.seed, options.offset,
      static_cast<int>(options.order)},
     stream);
}

/// Draws `tokens` (i32 [B]) from `logits` (f32, f16 or bf16 [B, V], any row stride) in one launch.
inline void sample(const Runtime& runtime, const Tensor& logits, const Tensor& tokens,
                   const SampleOptions& options = {}, Stream stream = nullptr) {
  sample(runtime.builtin(detail::Builtin::kSample, "sample"), logits, tokens, options, stream);
}

}  // namespace kiln
