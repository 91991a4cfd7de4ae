// The operators on logits beside `sample`, and their noise.
#include <cmath>
#include <kiln/ops/sample.hpp>
#include <numeric>

#include "tests/kernels/sample_reference.hpp"
#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

class FromLogits : public OnDevice {
 protected:
  // Calls `check(rows, matrix)` at several sizes, types and alignments.
  template <class Check>
  void for_each_batch(const Check& check) {
    for (const auto& [size, dtype, gaps] :
         {std::tuple(1, f32, Gaps{}), std::tuple(45, bf16, Gaps{2, 5}), std::tuple(4096, f16, Gaps{}),
          std::tuple(on_gpu() ? 151937 : 5003, f32, Gaps{2, 1})}) {
      SCOPED_TRACE(fmt::format("V = {}", size));
      Numbers negative = normal_numbers(random, size);
      for (double& logit : negative) logit = std::round(logit) - 20;
      Numbers masked = normal_numbers(random, size, 2);
      for (double& logit : masked) logit = std::array{logit, -HUGE_VAL, kNan}[random() % 3];
      Numbers infinite = normal_numbers(random, size);
      infinite[size / 2] = infinite.back() = HUGE_VAL;
      Rows rows{normal_numbers(random, size),
                normal_numbers(random, size, 5),
                negative,
                masked,
                infinite,
                Numbers(size, -HUGE_VAL),
                Numbers(size, kNan),
                Numbers(size, 2)};
      for (Numbers& row : rows) row = rounded_to(dtype, row);
      check(rows, Matrix(device, dtype, rows, gaps));
    }
  }

  Buffer temperatures_for(const Rows& rows, float usual) const {
    std::vector<float> each(rows.size(), usual);
    each[0] = -1;
    each[2] = 0;
    return upload(f32, each);
  }

  std::mt19937_64 random{17};
};

TEST_P(FromLogits, GreedyTakesTheFirstLargest) {
  for_each_batch([&](const Rows& rows, const Matrix& logits) {
    const Buffer tokens = poisoned(i32, {std::ssize(rows)});
    const Buffer valid = poisoned(u8, tokens.shape());
    sample_greedy(runtime, logits, tokens, &valid);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const SampleReference reference(rows[i], {.temperature = 0});
      EXPECT_TRUE(follows({tokens.download<int>()[i]}, reference)) << i;
      EXPECT_EQ(valid.download<std::uint8_t>()[i], reference.valid) << i;
    }
  });
}

TEST_P(FromLogits, SoftmaxIsRightAtEachRowsTemperature) {
  for_each_batch([&](const Rows& rows, const Matrix& logits) {
    for (const float usual : {0.7F, 1e-30F, HUGE_VALF}) {
      const Buffer temperatures = temperatures_for(rows, usual);
      const Matrix probs(device, f32, rows.size(), rows[0].size(), {1, 0});
      softmax(runtime, logits, probs, temperatures);
      const Rows got = probs.rows();
      for (std::size_t i = 0; i < rows.size(); ++i) {
        // Infinities take all the probability even then, which no finite reference can say.
        if (std::isinf(usual) && i == 4) continue;
        const SampleReference reference(rows[i], {.temperature = temperatures.download<float>()[i]});
        EXPECT_TRUE(
            are_near(got[i], reference.valid ? reference.probability : Numbers(got[i].size()), 2e-5, 1e-37))
            << "row " << i << " at " << usual;
      }
    }
  });
}

TEST_P(FromLogits, MaskingKeepsTheTopKAndTheirTies) {
  for_each_batch([&](const Rows& rows, const Matrix& logits) {
    for (const int k : {0, 1, 50, 700, 4500}) {
      const Matrix masked(device, logits.dtype(), rows.size(), rows[0].size(), {0, 1});
      mask_logits(runtime, logits, masked, k);
      const Rows got = masked.rows();
      for (std::size_t i = 0; i < rows.size(); ++i) {
        Numbers wanted = rows[i];
        std::ranges::replace_if(wanted, [](double logit) { return std::isnan(logit); }, -HUGE_VAL);
        Numbers sorted = wanted;
        std::ranges::sort(sorted, std::greater());
        const double kth = k > 0 && k <= std::ssize(sorted) ? sorted[k - 1] : -HUGE_VAL;
        std::ranges::replace_if(wanted, [&](double logit) { return logit < kth; }, -HUGE_VAL);
        EXPECT_TRUE(are_near(got[i], wanted, 0)) << "row " << i << ", k " << k;
      }
    }
  });
}

TEST_P(FromLogits, MaskingWorksInPlaceAmongMinusInfinities) {
  const Matrix logits(device, f32, {{-HUGE_VAL, 2, -HUGE_VAL, 1}});
  mask_logits(runtime, logits, logits, 1);
  EXPECT_THAT(logits.rows()[0], ElementsAre(-HUGE_VAL, 2, -HUGE_VAL, -HUGE_VAL));
}

TEST_P(FromLogits, GivenNoiseDecidesTokenForToken) {
  for_each_batch([&](const Rows& rows, const Matrix& logits) {
    const Matrix noise(device, f32, rows.size(), rows[0].size(), {3, 0});
    exponential(runtime, noise, {.seed = 3});
    const Rows times = noise.rows();
    const Buffer temperatures = temperatures_for(rows, 0.9F);
    const Buffer tokens = poisoned(i32, {std::ssize(rows)});
    const Buffer valid = poisoned(u8, tokens.shape());
    sample_with_noise(runtime, logits, noise, tokens, {temperatures, 0.01F, &valid});
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const SampleReference reference(rows[i], {.temperature = temperatures.download<float>()[i]});
      Numbers scores(times[i].size());
      std::ranges::transform(reference.probability, times[i], scores.begin(),
                             [](double p, double time) { return p / (time + 0.01F); });
      EXPECT_EQ(tokens.download<int>()[i], std::ranges::max_element(scores) - scores.begin()) << i;
      EXPECT_EQ(valid.download<std::uint8_t>()[i], reference.valid) << i;
    }
  });
}

TEST_P(FromLogits, ArbitraryNoiseNeverPicksAMaskedToken) {
  Rows noise(30);
  for (Numbers& row : noise) row = arbitrary_numbers(random, 4);
  const Buffer tokens = poisoned(i32, {30});
  sample_with_noise(runtime, Matrix(device, f32, Rows(30, {-HUGE_VAL, 1, kNan, 2})),
                    Matrix(device, f32, noise), tokens);
  EXPECT_THAT(tokens.download<int>(), Each(::testing::AnyOf(1, 3)));
}

TEST_P(FromLogits, NoiseIsExponentialAndBelongsToItsSeedAndOffset) {
  const auto filled = [&](std::size_t rows, const ExponentialOptions& options) {
    const Matrix noise(device, f32, rows, 20001, {2, 1});
    exponential(runtime, noise, options);
    return noise.rows();
  };
  const Rows rows = filled(2, {.seed = 9, .rate = 4, .epsilon = 1});
  Indices percentiles;
  for (const double value : rows[1])
    percentiles.push_back(static_cast<int>(-100 * std::expm1(-4 * (value - 1))));
  EXPECT_TRUE(follows(percentiles, SampleReference(Numbers(100), {})));
  EXPECT_NE(rows[0], rows[1]);
  const Buffer seeds = upload(u64, std::vector<std::uint64_t>{1, 9, 9});
  const Buffer offsets = upload(u64, std::vector<std::uint64_t>{0, 0, 1ULL << 40});
  const Rows own = filled(3, {seeds, offsets, 4, 1});
  EXPECT_EQ(own[1], rows[0]);
  EXPECT_NE(own[2], rows[0]);
}

INSTANTIATE_TEST_SUITE_P(On, FromLogits, every_device(), name_of);
INSTANTIATE_TEST_SUITE_P(InClusters, FromLogits, ::testing::Values(Place{"cpu:sm_90a"}), name_of);

}  // namespace
}  // namespace kiln::test
