// Token sampling from logits. docs/sampling.md defines the filters and the edge cases.
#pragma once

#include "kiln/kiln.hpp"

namespace kiln {

/// What top-p is measured on: the top k, renormalised, or the whole row.
enum class FilterOrder : std::uint8_t { kTopKFirst, kJoint };

/// What the penalties are on. Bit t % 32 of word t / 32 of a mask's row is token t's.
struct Penalties {
  const Tensor& counts;                 ///< i32 or i64 [B, V]: how often each token has been generated
  const Tensor* prompt_mask = nullptr;  ///< i32 [B, ceil(V / 32)]: more tokens for `repetition`
  PerRow<float> repetition = 1.0F;
  PerRow<float> presence = 0.0F;
  PerRow<float> frequency = 0.0F;
};

struct SampleOptions {
  PerRow<float> temperature = 1.0F;  ///< 0 is greedy
  PerRow<std::int32_t> top_k = 0;    ///< 0 is off
  PerRow<float> top_p = 1.0F;
  PerRow<float> min_p = 0.0F;
  Seed seed{};
  PerRow<std::uint64_t> offset = 0;  ///< add 1 for each new draw from a seed
  FilterOrder order = FilterOrder::kTopKFirst;
  const Tensor* valid = nullptr;     ///< u8 [B]: set to 0 where a row had nothing to draw, else 1
  const Tensor* logprobs = nullptr;  ///< f32 [B]: set to the token's log-probability before the filters
  const Tensor* bitmask = nullptr;   ///< i32 [B, ceil(V / 32)]: the tokens that may be drawn
  const Penalties* penalties = nullptr;
};

/// With an operator opened by hand, say to name a variant.
inline void sample(const Op& op, const Tensor& logits, const Tensor& tokens,
                   const SampleOptions& options = {}, Stream stream = nullptr) {
  const auto call = [&](const auto&... more) {
    op({logits, tokens, detail::if_given(options.valid), options.temperature, options.top_k, options.top_p,
        options.min_p, options.seed, options.offset, static_cast<int>(options.order), more...},
       stream);
  };
  // Each argument that is passed adds to a warm call's time.
  if (const Penalties* penalties = options.penalties) {
    call(detail::if_given(options.logprobs), detail::if_given(options.bitmask), penalties->counts,
         detail::if_given(penalties->prompt_mask), penalties->repetition, penalties->presence,
         penalties->frequency);
  } else if (options.logprobs != nullptr || options.bitmask != nullptr) {
    call(detail::if_given(options.logprobs), detail::if_given(options.bitmask));
  } else {
    call();
  }
}

/// Draws `tokens` (i32 or i64 [B]) from `logits` (f32, f16 or bf16 [B, V], any row stride) in one launch.
inline void sample(const Runtime& runtime, const Tensor& logits, const Tensor& tokens,
                   const SampleOptions& options = {}, Stream stream = nullptr) {
  sample(runtime.builtin(detail::Builtin::kSample, "sample"), logits, tokens, options, stream);
}

/// The first largest logit of each row: what `sample` gives at temperature 0, and sooner.
inline void sample_greedy(const Runtime& runtime, const Tensor& logits, const Tensor& tokens,
                          const Tensor* valid = nullptr, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kSampleGreedy, "sample_greedy")({logits, tokens, detail::if_given(valid)},
                                                                   stream);
}

struct SampleWithNoiseOptions {
  PerRow<float> temperature = 1.0F;  ///< 0 is greedy; others count as at least 1e-5
  float epsilon = 1e-10F;
  const Tensor* valid = nullptr;
};

/// Draws the token with the largest probability / (noise + epsilon). `noise` is f32 [B, V].
inline void sample_with_noise(const Runtime& runtime, const Tensor& logits, const Tensor& noise,
                              const Tensor& tokens, const SampleWithNoiseOptions& options = {},
                              Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kSampleWithNoise, "sample_with_noise")(
      {logits, noise, tokens, detail::if_given(options.valid), options.temperature, options.epsilon}, stream);
}

struct ExponentialOptions {
  Seed seed{};
  PerRow<std::uint64_t> offset = 0;
  float rate = 1.0F;
  float epsilon = 1e-10F;
};

/// Fills `noise` [B, V] with -ln(uniform) / rate + epsilon.
inline void exponential(const Runtime& runtime, const Tensor& noise, const ExponentialOptions& options = {},
                        Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kExponential, "exponential")(
      {noise, options.seed, options.offset, options.rate, options.epsilon}, stream);
}

/// `probs` is f32 [B, V]. At temperature 0 the first largest logit has all the probability.
inline void softmax(const Runtime& runtime, const Tensor& logits, const Tensor& probs,
                    PerRow<float> temperature = 1.0F, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kSoftmax, "softmax")({logits, probs, temperature}, stream);
}

/// Copies the top k logits and their ties, and sets the rest to -inf.
inline void mask_logits(const Runtime& runtime, const Tensor& logits, const Tensor& masked,
                        PerRow<std::int32_t> top_k, Stream stream = nullptr) {
  runtime.builtin(detail::Builtin::kMaskLogits, "mask_logits")({logits, masked, top_k}, stream);
}

}  // namespace kiln
