// Which tokens `sample` draws, and how often.
#include <set>

#include "runtime/base/host_floats.hpp"
#include "tests/kernels/sample_fixture.hpp"
#include "tools/common/safetensors.hpp"

namespace kiln::test {
namespace {

std::set<int> distinct(const Tokens& tokens) { return {tokens.begin(), tokens.end()}; }

TEST(SampleReference, RejectsAWrongSetAndWrongOdds) {
  const Logits logits{std::log(0.5), std::log(0.3), std::log(0.2)};
  const SampleReference reference(logits, {.top_k = 2});
  EXPECT_NEAR(reference.probability[0], 0.625, 1e-12);
  const auto counts = [](int zeros, int ones) {
    Tokens tokens(zeros, 0);
    tokens.insert(tokens.end(), ones, 1);
    return tokens;
  };
  EXPECT_TRUE(follows(counts(1250, 750), reference));
  EXPECT_FALSE(follows(counts(1100, 900), reference));
  EXPECT_FALSE(follows({2}, reference));
}

TEST_P(Sample, KeepsTheSetsOfTheWorkedExamples) {
  const auto kept = [&](const std::vector<double>& q, const SampleParams& params) {
    return distinct(draw_many(logs_of(q), params, 400));
  };
  EXPECT_THAT(kept({.4, .3, .2, .1}, {.top_k = 2, .top_p = 0.5F, .joint = true}), ElementsAre(0, 1));
  EXPECT_THAT(kept({.4, .3, .2, .1}, {.top_k = 2, .top_p = 0.5F}), ElementsAre(0));
  EXPECT_THAT(kept({.5, .25, .125, .125}, {.top_p = 0.75F}), ElementsAre(0, 1));
  EXPECT_THAT(kept({.5, .25, .125, .125}, {.top_p = 0.76F}), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(kept({.4, .2, .2, .2}, {.top_k = 2}), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(kept({.5, .25, .125, .125}, {.min_p = 0.5F}), ElementsAre(0, 1));
  EXPECT_TRUE(draws_right(logs_of({.4, .3, .2, .1}), {.top_k = 2, .top_p = 0.5F, .joint = true}));
}

TEST_P(Sample, FollowsTheSoftmaxAtEveryTemperature) {
  const Logits logits = normal(300, 2);
  for (const float temperature : {0.3F, 1.0F, 4.0F, HUGE_VALF})
    EXPECT_TRUE(draws_right(logits, {.temperature = temperature}, 5000));
}

TEST_P(Sample, FollowsTopKInBothOrders) {
  const Logits logits = normal(9000, 2);
  for (const int k : {5, 50, 300, 3000}) {
    EXPECT_TRUE(draws_right(logits, {.top_k = k}, 600));
    EXPECT_TRUE(draws_right(logits, {.temperature = 0.8F, .top_k = k, .top_p = 0.7F}, 600));
    EXPECT_TRUE(draws_right(logits, {.temperature = 0.8F, .top_k = k, .top_p = 0.7F, .joint = true}, 600));
  }
}

TEST_P(Sample, FollowsTopPOnFlatAndPeakedRows) {
  for (const double deviation : {0.3, 1.0, 5.0}) {
    const Logits logits = normal(3000, deviation);
    for (const float p : {0.01F, 0.1F, 0.5F, 0.9F}) EXPECT_TRUE(draws_right(logits, {.top_p = p}, 600));
  }
}

TEST_P(Sample, FollowsMinPAloneAndWithTheOthers) {
  const Logits logits = normal(2000, 1);
  for (const float min_p : {0.02F, 0.5F}) {
    EXPECT_TRUE(draws_right(logits, {.min_p = min_p}, 1000));
    EXPECT_TRUE(draws_right(logits, {.top_p = 0.6F, .min_p = min_p}, 1000));
    EXPECT_TRUE(draws_right(logits, {.top_k = 40, .top_p = 0.9F, .min_p = min_p}, 1000));
  }
}

TEST_P(Sample, FollowsSixteenBitLogitsWithTheirTies) {
  const Logits logits = normal(4001, 3);
  for (const DType dtype : {f16, bf16}) {
    EXPECT_TRUE(draws_right(logits, {.temperature = 1.5F, .top_k = 50, .top_p = 0.9F}, 1000, dtype));
    EXPECT_TRUE(draws_right(logits, {.temperature = 1.5F, .top_p = 0.9F}, 1000, dtype));
  }
}

// A whole level of ties is in or out, so an error of one rank, or of 3e-6 in mass, shows in a few draws.
TEST_P(Sample, PutsEachBoundaryExactlyWhateverTheNumberAboveIt) {
  for (const int above : {3, 100, 1500, 4000}) {
    Logits logits = normal(12000, 0.1);
    for (int i = 0; i < above; ++i) logits[i] += 2;
    std::fill_n(logits.begin() + above, above, 1.25);
    logits = rounded(logits, f32);
    double top = 0;
    double total = 0;
    for (const double logit : logits) {
      top += logit > 1.25 ? std::exp(logit) : 0;
      total += std::exp(logit);
    }
    const double two_levels = top + (above * std::exp(1.25));
    std::ranges::shuffle(logits, random);
    const auto reaches_the_ties = [&](const SampleParams& params) {
      return std::ranges::any_of(draw_many(logits, params, 60),
                                 [&](int token) { return logits.at(token) == 1.25; });
    };
    for (const bool in : {false, true}) {
      SCOPED_TRACE(fmt::format("{} above, expected in: {}", above, in));
      const auto just = [&](double p) { return static_cast<float>(p + (in ? 3e-6 : -3e-6)); };
      EXPECT_EQ(reaches_the_ties({.top_k = above + (in ? 1 : 0)}), in);
      EXPECT_EQ(reaches_the_ties({.top_p = just(top / total)}), in);
      EXPECT_EQ(reaches_the_ties({.top_k = above + 1, .top_p = just(top / two_levels)}), in);
      EXPECT_EQ(reaches_the_ties({.top_k = above + 1, .top_p = just(top / total), .joint = true}), in);
    }
  }
}

TEST_P(Sample, SeparatesNeighbouringFloats) {
  Logits logits(32768);
  for (std::size_t i = 0; i < logits.size(); ++i) logits[i] = 1 + std::ldexp(i, -23);
  EXPECT_THAT(distinct(draw_many(logits, {.top_k = 3}, 60)), ElementsAre(32765, 32766, 32767));
  EXPECT_TRUE(draws_right(logits, {.top_k = 2048}, 200));
}

TEST_P(Sample, FollowsRowsWhoseSegmentsHaveSeveralTiles) {
  const Logits logits = normal(600001, 4);
  EXPECT_TRUE(draws_right(logits, {.top_p = 0.8F}, 150));
  EXPECT_TRUE(draws_right(logits, {.top_k = 10}, 150));
}

TEST_P(Sample, FollowsGpt2) {
  const core::HostTensor captured =
      core::SafetensorsFile(source_dir() / "tests/data/gpt2_logits.safetensors").read("logits");
  const Logits all = core::decode_floats(captured.bytes, *captured.layout.dtype);
  const std::int64_t size = captured.layout.shape[1];
  for (auto row = all.begin(); row != all.end(); row += size) {
    EXPECT_TRUE(draws_right({row, row + size}, {.temperature = 0.8F, .top_k = 50, .top_p = 0.9F}, 300));
    EXPECT_TRUE(draws_right({row, row + size}, {.top_p = 0.9F}, 300));
  }
  constexpr int kParis = 6342;
  EXPECT_THAT(draw_many({all.begin(), all.begin() + size}, {.temperature = 0}, 1), ElementsAre(kParis));
}

TEST_P(Sample, DrawsUniformlyOverSuccessiveOffsets) {
  const std::int64_t draws = on_gpu() ? 100000 : 25000;
  const Buffer row = upload(f32, std::vector<float>(1024));
  const Buffer seeds = upload(u64, std::vector<std::uint64_t>(draws, 5));
  std::vector<std::uint64_t> counting(draws);
  std::iota(counting.begin(), counting.end(), 0);
  const Buffer offsets = upload(u64, counting);
  const Buffer tokens = poisoned(i32, {draws});
  sample(open(), Tensor(row.data(), device, f32, {draws, 1024}, {0, 1}), tokens,
         {.seed = seeds, .offset = offsets});
  const Tokens drawn = tokens.download<std::int32_t>();
  EXPECT_TRUE(follows(drawn, SampleReference(Logits(1024), {})));

  // Another rank with the same seed and offset agrees.
  const Buffer one = poisoned(i32, {1});
  for (const std::uint64_t offset : {0, 1, 24999}) {
    sample(open(), Tensor(row.data(), device, f32, {1, 1024}), one, {.seed = 5, .offset = offset});
    EXPECT_EQ(one.download<std::int32_t>()[0], drawn[offset]);
  }
}

}  // namespace
}  // namespace kiln::test
