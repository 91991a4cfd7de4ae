// `sample` with a bitmask, penalties and log-probabilities.
#include <cmath>

#include "tests/kernels/sample_fixture.hpp"
#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

using BitWords = std::vector<std::int32_t>;

// The same words for each of so many rows.
template <class Value>
Matrix repeated(Device device, std::size_t rows, const std::vector<Value>& row) {
  return {device, i32, Rows(rows, Numbers(row.begin(), row.end()))};
}

bool has_bit(const BitWords& words, std::size_t token) {
  return (static_cast<std::uint32_t>(words[token / 32]) >> token % 32 & 1) != 0;
}

TEST_P(Sample, ReportsTheLogProbabilityBeforeTheFiltersWithoutChangingTheToken) {
  std::vector<SampleRow> rows = mixed_rows(3001, false);
  rows.push_back({Logits(3001, -HUGE_VAL)});
  rows.push_back({normal(3001, 1)});
  rows.back().logits[7] = rows.back().logits[2000] = HUGE_VAL;
  const Buffer logprobs = poisoned(f32, {std::ssize(rows)});
  const Draws draws = draw_batch(rows, {}, {}, &logprobs);
  EXPECT_EQ(draws, draw_batch(rows));
  const std::vector<float> got = logprobs.download<float>();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const float temperature = rows[i].params.temperature;
    const SampleReference whole(rounded(rows[i].logits, f32),
                                {.temperature = temperature > 0 ? temperature : 1});
    EXPECT_TRUE(are_near({got[i]}, {whole.valid ? std::log(whole.probability[draws.tokens[i]]) : -HUGE_VAL},
                         1e-6, 1e-5))
        << i;
  }
}

TEST_P(Sample, FollowsTheLogitsThatTheBitmaskAndThePenaltiesLeave) {
  constexpr std::size_t kSize = 1001;
  const std::size_t draws = on_gpu() ? 4000 : 300;
  BitWords allowed((kSize + 31) / 32);
  BitWords prompt(allowed.size());
  BitWords counts(kSize);
  for (BitWords* words : {&allowed, &prompt})
    std::ranges::generate(*words, [&] { return static_cast<int>(random()); });
  std::ranges::generate(counts, [&] { return std::max(static_cast<int>(random() % 6) - 2, 0); });
  const Matrix bitmask = repeated(device, draws, allowed);
  const Matrix prompt_mask = repeated(device, draws, prompt);
  const Matrix times = repeated(device, draws, counts);
  const Penalties penalties{times, &prompt_mask, 1.3F, 0.5F, -0.25F};

  for (const auto& [dtype, params] :
       {std::pair(f32, SampleParams{.top_p = 0.9F}), std::pair(f32, SampleParams{.temperature = 0}),
        std::pair(bf16, SampleParams{.temperature = 0.7F, .top_k = 30})}) {
    const Logits stored = rounded(normal(kSize, 2), dtype);
    Logits adjusted = stored;
    for (std::size_t token = 0; token < kSize; ++token) {
      double& logit = adjusted[token];
      if (counts[token] > 0 || has_bit(prompt, token)) logit = logit > 0 ? logit / 1.3F : logit * 1.3F;
      logit -= counts[token] > 0 ? 0.5 - (0.25 * counts[token]) : 0;
      if (!has_bit(allowed, token)) logit = -HUGE_VAL;
    }
    const Buffer tokens = poisoned(i32, {static_cast<std::int64_t>(draws)});
    const Buffer logprobs = poisoned(f32, tokens.shape());
    sample(open(), Matrix(device, dtype, Rows(draws, stored)), tokens,
           {.temperature = params.temperature,
            .top_k = params.top_k,
            .top_p = params.top_p,
            .logprobs = &logprobs,
            .bitmask = &bitmask,
            .penalties = &penalties});
    EXPECT_TRUE(follows(tokens.download<int>(), SampleReference(adjusted, params)));
    const SampleReference whole(adjusted, {.temperature = params.temperature > 0 ? params.temperature : 1});
    EXPECT_NEAR(logprobs.download<float>().back(), std::log(whole.probability[tokens.download<int>().back()]),
                1e-5);
  }
}

TEST_P(Sample, GivesEachRowItsOwnMaskAndPenaltiesAndFlagsIllegalOnes) {
  const Matrix logits(device, f32, Rows(5, {4, 3, 1}));
  const Matrix bitmask(device, i32, {{-1}, {4}, {-8}, {-1}, {-1}});
  const Matrix counts(device, i32, {{1, 0, 0}, {0, 0, 0}, {0, 0, 0}, {1, 0, 0}, {1, 0, 0}});
  const Buffer repetition = upload(f32, std::vector{2.0F, 1.0F, 1.0F, 1.1F, 0.0F});
  const Buffer tokens = poisoned(i32, {5});
  const Buffer valid = poisoned(u8, {5});
  Penalties penalties{.counts = counts, .repetition = repetition};
  const SampleOptions options{
      .temperature = 0, .valid = &valid, .bitmask = &bitmask, .penalties = &penalties};
  sample(open(), logits, tokens, options);
  EXPECT_THAT(tokens.download<int>(), ElementsAre(1, 2, 0, 0, 0));
  EXPECT_THAT(valid.download<std::uint8_t>(), ElementsAre(1, 1, 0, 1, 0));
  penalties.repetition = 0.0F;
  EXPECT_THAT(error_of([&] { sample(open(), logits, tokens, options); }), mentions("'repetition_penalty'"));
  EXPECT_THAT(error_of([&] { sample(open(), logits, tokens, {.bitmask = &counts}); }),
              mentions("bitmask.shape[-1] == cdiv(V, 32)"));
}

}  // namespace
}  // namespace kiln::test
