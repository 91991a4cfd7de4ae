// The operators on probabilities. Their reference is `sample`'s, on the logarithms.
#include <cmath>
#include <kiln/ops/sample_probs.hpp>
#include <numeric>
#include <span>

#include "tests/kernels/sample_fixture.hpp"
#include "tests/kernels/sample_reference.hpp"
#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

SampleReference reference_for(Numbers probs, const SampleParams& params = {}) {
  for (double& each : probs) each = std::log(each);
  return {probs, params};
}

// What is kept must lie between the sets for slightly looser and slightly tighter filters.
::testing::AssertionResult is_renormalised(const Numbers& got, const Numbers& probs, SampleParams params,
                                           double precision) {
  const SampleReference loose = reference_for(probs, params);
  params.top_p -= params.top_p < 1 ? 2e-6F : 0;
  params.min_p *= 1 + 2e-6F;
  const SampleReference tight = reference_for(probs, params);
  if (!loose.valid || std::ranges::count(probs, HUGE_VAL) > 0)
    return are_near(got, loose.valid ? loose.probability : Numbers(got.size()), precision);
  Numbers wanted(got.size());
  for (std::size_t i = 0; i < got.size(); ++i)
    wanted[i] = tight.probability[i] > 0 || (loose.allowed[i] && got[i] > 0) ? probs[i] : 0;
  const double sum = std::reduce(wanted.begin(), wanted.end());
  for (double& each : wanted) each /= sum;
  return are_near(got, wanted, precision, 1e-37);
}

class Probabilities : public OnDevice {
 protected:
  Numbers random_probs(std::size_t size, double deviation, double sum = 1) {
    Numbers probs = normal_numbers(random, size, deviation);
    for (double& each : probs) each = std::exp(each);
    const double total = std::reduce(probs.begin(), probs.end());
    for (double& each : probs) each *= sum / total;
    return rounded_to(f32, probs);
  }

  // Flat, peaked, far from a sum of 1, tied, sparse and spoiled.
  Rows varied_rows(std::size_t size) {
    Numbers tied = random_probs(size, 0.7, static_cast<double>(size));
    for (double& each : tied) each = std::min(std::round(each), 3.0);
    Numbers sparse = random_probs(size, 2);
    for (double& each : sparse) each = std::array{each, 0.0, 0.0, -1.0, kNan}[random() % 5];
    return {random_probs(size, 1),
            random_probs(size, 5),
            random_probs(size, 3, 1e37),
            random_probs(size, 1, 1e-38),
            tied,
            sparse,
            arbitrary_numbers(random, size)};
  }

  Indices draw_many(const Numbers& probs, const SampleParams& params, std::int64_t count,
                    DType dtype = f32) const {
    const Buffer indices = upload(i64, std::vector<std::int64_t>(count, 1));
    const Buffer tokens = poisoned(i32, {count});
    sample_probs(runtime, Matrix(device, dtype, {Numbers(probs.size(), 1), probs}, {1, 1}), tokens,
                 {params.top_k, params.top_p, params.min_p, order_of(params), 7, 0, &indices});
    return tokens.download<std::int32_t>();
  }

  Rows renormalised(const Rows& rows, const SampleParams& params, DType dtype = f32, Gaps gaps = {}) const {
    const Matrix renormed(device, dtype, rows.size(), rows[0].size(), {3, 0});
    renorm_probs(runtime, Matrix(device, dtype, rows, gaps), renormed,
                 {params.top_k, params.top_p, params.min_p, order_of(params)});
    return renormed.rows();
  }

  static std::vector<SampleParams> filters() {
    return {{},
            {.top_k = 1},
            {.top_k = 50},
            {.top_k = 700},
            {.top_k = 5000},
            {.top_p = 0.9F},
            {.top_p = 0.01F},
            {.top_p = 0},
            {.min_p = 0.1F},
            {.min_p = 2},
            {.top_k = 50, .top_p = 0.8F},
            {.top_k = 50, .top_p = 0.8F, .joint = true},
            {.top_k = 300, .top_p = 0.95F, .min_p = 0.03F},
            {.top_p = 0.99F, .min_p = 0.01F},
            {.top_k = INT32_MAX, .top_p = 7}};
  }

  static std::string describe(const SampleParams& params) {
    return fmt::format("k {}, p {}, min_p {}, joint {}", params.top_k, params.top_p, params.min_p,
                       params.joint);
  }

  std::mt19937_64 random{13};
};

TEST_P(Probabilities, KeepTheSetsOfTheWorkedExamples) {
  const auto expect = [&](const Numbers& probs, const SampleParams& params, const Numbers& wanted) {
    EXPECT_TRUE(are_near(renormalised({probs}, params)[0], wanted, 1e-6)) << describe(params);
    EXPECT_TRUE(follows(draw_many(probs, params, 300), reference_for(wanted))) << describe(params);
  };
  expect({0.4, 0.3, 0.2, 0.1}, {.top_k = 2, .top_p = 0.5F, .joint = true}, {4.0 / 7, 3.0 / 7, 0, 0});
  expect({0.4, 0.3, 0.2, 0.1}, {.top_k = 2, .top_p = 0.5F}, {1, 0, 0, 0});
  expect({0.5, 0.25, 0.125, 0.125}, {.top_p = 0.75F}, {2.0 / 3, 1.0 / 3, 0, 0});
  expect({0.5, 0.25, 0.125, 0.125}, {.top_p = 0.76F}, {0.5, 0.25, 0.125, 0.125});
  expect({0.4, 0.2, 0.2, 0.2}, {.top_k = 2}, {0.4, 0.2, 0.2, 0.2});
  expect({0.5, 0.25, 0.125, 0.125}, {.min_p = 0.5F}, {2.0 / 3, 1.0 / 3, 0, 0});
  expect({0.9, 0.1}, {.top_p = 0.5F}, {1, 0});
  expect({1, HUGE_VAL, kNan, HUGE_VAL}, {.top_k = 3, .top_p = 0.9F}, {0, 0.5, 0, 0.5});
}

TEST_P(Probabilities, AreDrawnInProportionThroughEachFilter) {
  const Rows rows = varied_rows(on_gpu() ? 20011 : 1500);
  std::size_t turn = 0;
  for (const SampleParams& params : filters()) {
    for (std::size_t i = 0; i < (on_gpu() ? rows.size() : 2); ++i) {
      const Numbers& row = rows[turn++ % rows.size()];
      EXPECT_TRUE(follows(draw_many(row, params, on_gpu() ? 4000 : 200), reference_for(row, params)))
          << describe(params) << ", turn " << turn;
    }
  }
  const Numbers narrow = rounded_to(bf16, rows[1]);
  EXPECT_TRUE(follows(draw_many(narrow, {.top_k = 40}, 300, bf16), reference_for(narrow, {.top_k = 40})));
}

// The tokens are those of the first release. The row is flat, and whether its 0.75s are kept depends on how
// the sums of the pairs above them are rounded: down in the first two cases, and up in the others.
TEST_P(Probabilities, GiveASeedsTokensWhereRoundingDecidesTheNucleus) {
  const auto draw = [&](double second_of_a_pair, float top_p) {
    Numbers row(1024, 0.5);
    for (std::size_t tile = 0; tile < row.size(); tile += 128) {
      row[tile] = 1, row[tile + 1] = second_of_a_pair;
      std::ranges::fill(std::span(row).subspan(tile + 64, 32), 0.75);
    }
    return draw_many(row, {.top_p = top_p}, 8);
  };
  const Indices of_the_pairs{256, 512, 513, 641, 641, 897, 257, 384},
      of_more{980, 215, 339, 725, 68, 897, 584, 81};
  EXPECT_EQ(draw(1 + 0x1p-23, 0x1.c0e076p-6F), of_the_pairs);
  EXPECT_EQ(draw(1 + 0x1p-23, 0x1.c0e078p-6F), of_more);
  EXPECT_EQ(draw(1 + 0x3p-23, 0x1.c0e07ep-6F), of_the_pairs);
  EXPECT_EQ(draw(1 + 0x3p-23, 0x1.c0e080p-6F), of_more);
}

TEST_P(Probabilities, AreRenormalisedThroughEachFilter) {
  for (const std::size_t size : {1, 37, on_gpu() ? 50257 : 6001}) {
    const Rows rows = varied_rows(size);
    for (const SampleParams& params : filters()) {
      const Rows got = renormalised(rows, params, f32, {2, 1});
      for (std::size_t i = 0; i < rows.size(); ++i)
        EXPECT_TRUE(is_renormalised(got[i], rows[i], params, 1e-6))
            << describe(params) << ", V " << size << ", row " << i;
    }
  }
  const Numbers narrow = rounded_to(bf16, random_probs(3000, 2));
  EXPECT_TRUE(
      is_renormalised(renormalised({narrow}, {.top_p = 0.7F}, bf16)[0], narrow, {.top_p = 0.7F}, 0x1.01p-8));
}

TEST_P(Probabilities, AreRenormalisedAlikeInAnyBatch) {
  const Numbers row = random_probs(on_gpu() ? 30001 : 3001, 2);
  const SampleParams params{.top_p = 0.9F};
  EXPECT_THAT(renormalised(Rows(on_gpu() ? 140 : 3, row), params), Each(renormalised({row}, params)[0]));
}

TEST_P(Probabilities, KeepTinyEntriesWhenTopPIsOne) {
  Numbers row = rounded_to(f32, Numbers(21, 1e-9));
  row[0] = 1;
  EXPECT_EQ(renormalised({row}, {.top_p = 1})[0], row);
}

TEST_P(Probabilities, AreRenormalisedByEachRowsOwnParameters) {
  const Rows rows(3, random_probs(1000, 1));
  const Buffer top_k = upload(i32, Indices{5, 1000, 5});
  const Buffer top_p = upload(f32, std::vector{1.0F, 1.0F, NAN});
  const Matrix renormed(device, f32, 3, 1000, {4, 4});
  renorm_probs(runtime, Matrix(device, f32, rows), renormed, {top_k, top_p});
  const Rows got = renormed.rows();
  EXPECT_EQ(std::ranges::count(got[0], 0), 995);
  EXPECT_TRUE(are_near(got[1], rows[1], 2e-7));
  EXPECT_THAT(got[2], Each(0));
}

TEST_P(Probabilities, FlagBadRowsAndIndicesAndTakeParametersByDraw) {
  const Matrix probs(device, f32, {Numbers(4, kNan), Numbers(4, 0), {0, 0, 1, 0}, {0.3, 0.3, 0.3, 0.31}});
  const Buffer indices = upload(i32, Indices{0, 1, 2, -1, 4, 3, 3});
  const Buffer top_p = upload(f32, std::vector{0.9F, 0.9F, 0.9F, 0.9F, 0.9F, 0.01F, NAN});
  const Buffer tokens = poisoned(i32, {7});
  const Buffer valid = poisoned(u8, {7});
  sample_probs(runtime, probs, tokens, {.top_p = top_p, .indices = &indices, .valid = &valid});
  EXPECT_THAT(tokens.download<int>(), ElementsAre(0, 0, 2, 0, 0, 3, 0));
  EXPECT_THAT(valid.download<std::uint8_t>(), ElementsAre(0, 0, 1, 0, 0, 1, 0));
  EXPECT_THAT(error_of([&] { sample_probs(runtime, probs, tokens); }), mentions("rows(tokens)"));
}

TEST_P(Probabilities, GiveARowWithItsOwnSeedTheSameTokenInAnyBatch) {
  const Rows rows(on_gpu() ? 150 : 4, random_probs(5000, 1));
  const auto tokens_for = [&](std::int64_t first, std::int64_t count) {
    std::vector<std::uint64_t> values(count);
    std::iota(values.begin(), values.end(), 1111 + first);
    const Buffer seeds = upload(u64, values);
    const Buffer tokens = poisoned(i32, {count});
    sample_probs(runtime, Matrix(device, f32, Rows(count, rows[0])), tokens, {.top_p = 0.5F, .seed = seeds});
    return tokens.download<int>();
  };
  const Indices together = tokens_for(0, std::ssize(rows));
  EXPECT_NE(together[0], together[1]);
  for (const int row : {0, 1, 3}) EXPECT_THAT(tokens_for(row, 1), ElementsAre(together[row]));
}

INSTANTIATE_TEST_SUITE_P(On, Probabilities, every_device(), name_of);

class Chain : public Probabilities {
 protected:
  struct Result {
    Rows tokens;
    Indices emitted;
    Indices accepted;
    std::vector<std::uint8_t> valid;
  };

  // Every sequence has the same probabilities. The counters start at 100.
  Result run(const Rows& drafts, const Rows& draft_tokens, const Rows& targets) const {
    const auto [batch, steps, size] =
        std::tuple(std::ssize(draft_tokens), std::ssize(drafts), std::ssize(targets[0]));
    const Matrix draft = steps > 0 ? Matrix(device, f32, drafts, {1, 0}) : Matrix(device, f32, 0, size);
    const Matrix target(device, f32, targets);
    const Matrix tokens(device, i32, Rows(batch, Numbers(steps + 1, -7)));
    const Buffer emitted = upload(i32, Indices(batch, 100));
    const Buffer accepted = upload(i32, Indices(batch, 100));
    const Buffer valid = poisoned(u8, {batch});
    sample_chain(runtime, Tensor(draft.data(), device, f32, {batch, steps, size}, {0, size + 1, 1}),
                 Matrix(device, i32, draft_tokens),
                 Tensor(target.data(), device, f32, {batch, steps + 1, size}, {0, size, 1}), tokens,
                 {5, 0, &emitted, &accepted, &valid});
    return {tokens.rows(), emitted.download<int>(), accepted.download<int>(), valid.download<std::uint8_t>()};
  }
};

TEST_P(Chain, FollowsTheTargetAtEverySlotWhateverTheDraft) {
  const Rows drafts{random_probs(300, 1), random_probs(300, 0.5)};
  const Rows targets{random_probs(300, 1), random_probs(300, 0.5), random_probs(300, 2)};
  Rows draft_tokens(on_gpu() ? 40000 : 2500);
  double overlap = 0;
  for (std::size_t step = 0; step < 2; ++step) {
    std::discrete_distribution<int> draw(drafts[step].begin(), drafts[step].end());
    for (Numbers& row : draft_tokens) row.push_back(draw(random));
  }
  for (std::size_t i = 0; i < 300; ++i) overlap += std::min(drafts[0][i], targets[0][i]);

  const Result result = run(drafts, draft_tokens, targets);
  std::array<Indices, 3> at_slot;
  for (std::size_t b = 0; b < draft_tokens.size(); ++b) {
    const int emitted = result.emitted[b] - 100;
    Numbers wanted(draft_tokens[b].begin(), draft_tokens[b].begin() + emitted);
    wanted.push_back(result.tokens[b][emitted]);
    for (int slot = 0; slot <= emitted; ++slot) at_slot[slot].push_back(static_cast<int>(wanted[slot]));
    wanted.resize(3, -1);
    ASSERT_EQ(result.tokens[b], wanted);
  }
  for (std::size_t slot = 0; slot < 3; ++slot)
    EXPECT_TRUE(follows(at_slot[slot], reference_for(targets[slot]))) << slot;
  EXPECT_NEAR(static_cast<double>(at_slot[1].size()) / static_cast<double>(at_slot[0].size()), overlap, 0.04);
}

TEST_P(Chain, RefusesStrayIdsAndFallsBackOnTheTargetWhenNothingIsLeft) {
  const Rows same{{0, 1, 0}, {0, 0, 1}, {1, 0, 0}};
  const Result result = run({same[0], same[1]}, {{1, 2}, {-1, 2}, {1, 3}, {0, 2}}, same);
  EXPECT_EQ(result.tokens, (Rows{{1, 2, 0}, {1, -1, -1}, {1, 2, -1}, {1, -1, -1}}));
  EXPECT_THAT(result.emitted, ElementsAre(102, 100, 101, 100));
  EXPECT_THAT(result.accepted, ElementsAre(102, 101, 101, 101));
  EXPECT_THAT(result.valid, Each(1));
  EXPECT_EQ(run({}, Rows(1), {same[1]}).tokens, Rows{{2}});
}

TEST_P(Chain, FlagsATargetWithNothingToDrawAndSurvivesArbitraryBits) {
  const Result empty = run({{0.5, 0.5}}, {{1}}, {{kNan, 0}, {1, 0}});
  EXPECT_EQ(empty.tokens, (Rows{{0, -1}}));
  EXPECT_THAT(empty.valid, ElementsAre(0));
  const auto bits = [&] { return arbitrary_numbers(random, 777); };
  for (int i = 0; i < 10; ++i) {
    for (const Numbers& row : run({bits()}, {{0}, {5}, {776}}, {bits(), bits()}).tokens)
      EXPECT_THAT(row, ElementsAre(AllOf(::testing::Ge(0), ::testing::Lt(777)),
                                   AllOf(::testing::Ge(-1), ::testing::Lt(777))));
  }
}

INSTANTIATE_TEST_SUITE_P(On, Chain, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
