// `sample` on odd contents, layouts and parameters, and what its tokens may not depend on.
#include <set>

#include "tests/kernels/sample_fixture.hpp"

namespace kiln::test {
namespace {

constexpr double kInf = HUGE_VAL;

TEST_P(Sample, MixedBatchTakesEveryPath) {
  for (const bool joint : {false, true}) {
    const std::vector<SampleRow> rows = mixed_rows(20000, joint);
    EXPECT_TRUE(allowed(rows, draw_batch(rows)));
  }
}

TEST_P(Sample, TakesRealVocabulariesInEveryType) {
  for (const auto& [size, dtype] :
       {std::pair(50257, f16), std::pair(128256, f32), std::pair(151936, bf16), std::pair(262144, f32)}) {
    std::vector<SampleRow> rows = mixed_rows(size, false);
    std::ranges::shuffle(rows, random);
    rows.resize(12);
    EXPECT_TRUE(allowed(rows, draw_batch(rows, {.dtype = dtype}), dtype)) << size;
  }
}

TEST_P(Sample, NeverReadsPastARowOfAnyLengthOrAlignment) {
  for (const std::size_t size : {1, 2, 15, 127, 128, 129, 1000, 4099}) {
    for (const DType dtype : {f32, bf16}) {
      std::vector<SampleRow> rows = mixed_rows(size, false);
      for (SampleRow& row : rows) std::ranges::for_each(row.logits, [](double& logit) { logit -= 30; });
      const Draws packed = draw_batch(rows, {.dtype = dtype});
      EXPECT_TRUE(allowed(rows, packed, dtype)) << size;
      EXPECT_EQ(draw_batch(rows, {dtype, 3, 1}), packed) << size;
    }
  }
}

TEST_P(Sample, GreedyTakesTheFirstLargestAndIgnoresFilters) {
  Logits logits = normal(70000, 1);
  logits[69999] = logits[40000] = logits[131] = 9;
  EXPECT_THAT(draw_many(logits, {.temperature = 0, .top_k = 3, .top_p = 0.1F, .min_p = 5}, 8), Each(131));
  EXPECT_THAT(draw_many({-1, -0.0, 0.0}, {.temperature = 0}, 8), Each(1));
  EXPECT_THAT(draw_many({kNan, 1, kInf, kInf}, {.temperature = 0}, 8), Each(2));
}

TEST_P(Sample, FlagsRowsWithNothingToDraw) {
  const SampleParams params{.top_p = 0.9F};
  const Draws draws = draw_batch({{Logits(4, kNan), params},
                                  {Logits(4, -kInf), params},
                                  {logs_of({0, 0, 1, 0}), params},
                                  {Logits(4, kNan), {.temperature = 0}}});
  EXPECT_THAT(draws.tokens, ElementsAre(0, 0, 2, 0));
  EXPECT_THAT(draws.valid, ElementsAre(0, 0, 1, 0));
}

TEST_P(Sample, FlagsRowsWithIllegalParametersAndSparesTheirNeighbours) {
  const Logits logits{0, 50, 0};
  const Draws draws = draw_batch({{logits, {.temperature = -1}},
                                  {logits},
                                  {logits, {.temperature = NAN}},
                                  {logits, {.top_p = NAN}},
                                  {logits, {.min_p = NAN}},
                                  {logits}});
  EXPECT_THAT(draws.tokens, ElementsAre(0, 1, 0, 0, 0, 1));
  EXPECT_THAT(draws.valid, ElementsAre(0, 1, 0, 0, 0, 1));
}

TEST_P(Sample, RefusesIllegalScalars) {
  const auto refusal = [&](const SampleParams& params) {
    return error_of([&] { draw_many({1, 2}, params, 1); });
  };
  EXPECT_THAT(refusal({.temperature = -1}), mentions("sample", "'temperature'", "-1", "at least 0"));
  EXPECT_THAT(refusal({.temperature = NAN}), mentions("'temperature'", "nan"));
  EXPECT_THAT(refusal({.top_p = NAN}), mentions("'top_p'", "nan"));
  EXPECT_THAT(refusal({.min_p = NAN}), mentions("'min_p'", "nan"));
}

TEST_P(Sample, SwitchesFiltersOffOrClampsThemAtTheirEnds) {
  const Logits logits = normal(200, 1);
  const Tokens unfiltered = draw_many(logits, {}, 100);
  for (const int k : {-1, 200, INT32_MAX, INT32_MIN})
    EXPECT_EQ(draw_many(logits, {.top_k = k}, 100), unfiltered);
  EXPECT_EQ(draw_many(logits, {.top_p = 7, .min_p = -1}, 100), unfiltered);

  const Logits tied{1, 3, 2.9, 3};
  for (const SampleParams& only_the_top :
       {SampleParams{.top_p = 0}, SampleParams{.top_p = -1}, SampleParams{.min_p = 2},
        SampleParams{.top_k = 3, .top_p = 0}, SampleParams{.temperature = 1e-44F}}) {
    const Tokens tokens = draw_many(tied, only_the_top, 100);
    EXPECT_THAT(std::set(tokens.begin(), tokens.end()), ElementsAre(1, 3));
  }
  EXPECT_THAT(draw_many(logs_of({.9, .1}), {.top_p = 0.5F}, 500), Each(0));
}

// In f32 the running sum reaches 1 long before this tail ends.
TEST_P(Sample, KeepsATailOfTinyEntriesWhenTopPIsOne) {
  Logits logits(200000, std::log(5e-8));
  logits[0] = 0;
  EXPECT_TRUE(draws_right(logits, {.top_p = 1}, 700));
}

TEST_P(Sample, NeverDrawsMaskedTokensEvenWhenKExceedsTheRest) {
  EXPECT_THAT(draw_many({-kInf, 2, -kInf, 1}, {.top_k = 1}, 100), Each(1));
  EXPECT_TRUE(draws_right({-kInf, 2, kNan, 1}, {.top_k = 3}));
  EXPECT_TRUE(draws_right({-kInf, 2, kNan, 1}, {.temperature = HUGE_VALF}));
  EXPECT_TRUE(draws_right({-3e38, -kInf, -3e38}, {.top_k = 2, .top_p = 0.5F}));
}

TEST_P(Sample, SharesAllTheMassAmongInfinities) {
  const Logits logits{3e38, kInf, kNan, kInf, -kInf, kInf};
  EXPECT_TRUE(draws_right(logits, {}));
  EXPECT_TRUE(draws_right(logits, {.top_k = 1, .top_p = 0.1F, .min_p = 1}));
}

TEST_P(Sample, KeepsAllOfMoreTiesThanFitOnChip) {
  EXPECT_TRUE(draws_right(Logits(9000, -2.5), {.top_k = 5, .top_p = 0.2F}, 300));
}

// A floor is guessed from the segments' tops, or from some of the tiles. Here those mislead, either way.
TEST_P(Sample, RecoversFromAFloorThatIsTooHighOrTooLow) {
  constexpr int kSize = 40000;
  std::vector<SampleRow> rows;
  for (const auto& [period, width, rise] :
       {std::tuple(32, 1, 2.5), std::tuple(64, 60, 3.0), std::tuple(kSize, 900, 3.0)}) {
    Logits logits = normal(kSize, 0.3);
    for (int i = 0; i < kSize; ++i) logits[i] += i % period < width ? rise : 0;
    for (const SampleParams& params :
         {SampleParams{.top_k = 7, .top_p = 0.5F}, SampleParams{.top_k = 300},
          SampleParams{.top_k = 6000, .top_p = 0.9F}, SampleParams{.top_p = 0.02F}}) {
      rows.push_back({logits, params, random()});
    }
  }
  EXPECT_TRUE(allowed(rows, draw_batch(rows)));

  // Every fourth token is high, and a sample of one from each slice sees no others.
  Logits striped(kSize);
  for (int i = 0; i < kSize; ++i) striped[i] = i % 4 == 0 ? 0.2 + (i * 1e-6) : i * 1e-6;
  const Tokens tokens = draw_many(striped, {.top_k = 21000}, 40);
  EXPECT_THAT(tokens, Each(::testing::Truly([](int token) { return token % 4 == 0 || token > 25332; })));
  EXPECT_THAT(tokens, ::testing::Contains(::testing::Truly([](int token) { return token % 4 != 0; })));
}

// Users keep seeds. These tokens are those of the first release, on each way to a token.
TEST_P(Sample, DrawsTheTokensThatASeedAlwaysHas) {
  Logits logits(40000, -8);
  for (std::uint64_t i = 0; i < logits.size(); ++i) {
    std::uint64_t bits = (i + 1) * (i + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 29)) * 0x9e3779b97f4a7c15;
    for (const int shift : {16, 28, 40, 52}) logits[i] += static_cast<double>((bits >> shift) & 0xfff) / 1024;
  }
  const std::vector<std::pair<SampleParams, Tokens>> cases{
      {{.top_k = 50, .top_p = 0.9F}, {30751, 1466, 30299, 24971, 8428, 24190}},
      {{.top_k = 200}, {36474, 24361, 216, 38857, 15501, 23981}},
      {{.top_k = 5000, .top_p = 0.9F}, {30592, 21556, 34873, 26597, 24497, 20687}},
      {{.top_p = 0.9F}, {2200, 10183, 11524, 2558, 5795, 493}},
      {{.top_p = 0.03F}, {36474, 24361, 11524, 18584, 15436, 25751}},
      {{.top_p = 0.1F, .min_p = 0.3F}, {36008, 39017, 11524, 18584, 15436, 493}},
      {{.top_k = 20, .top_p = 0.005F, .joint = true}, {24915, 1466, 32373, 10958, 3698, 37934}},
  };
  const auto draw = [&](const Logits& row, SampleParams params) {
    params.temperature = 2;
    std::vector<SampleRow> rows(6, {row, params});
    for (std::size_t seed = 0; seed < rows.size(); ++seed) rows[seed].seed = seed;
    return draw_batch(rows).tokens;
  };
  for (const auto& [params, tokens] : cases)
    EXPECT_EQ(draw(logits, params), tokens) << params.top_k << ' ' << params.top_p;

  // These rows are flat, but the guess at a floor under the nucleus lists too many tokens or too few.
  Logits tied = logits, sorted = logits, spiked = logits;
  for (double& logit : tied) logit = std::floor(logit / 2);
  std::ranges::sort(sorted);
  for (std::size_t i = 0; i < spiked.size(); ++i) spiked[i] = (logits[i] / 8) + (i % 128 == 0 ? 7 : 0);
  EXPECT_EQ(draw(tied, {.top_p = 0.02F}), (Tokens{26545, 31600, 11007, 31851, 5648, 493}));
  EXPECT_EQ(draw(sorted, {.top_p = 0.01F}), (Tokens{39980, 39999, 39987, 39995, 39999, 39993}));
  EXPECT_EQ(draw(spiked, {.top_p = 0.3F}), (Tokens{2176, 5515, 11392, 13440, 5632, 493}));
}

TEST_P(Sample, GivesEachRowItsOwnK) {
  const Logits logits = normal(1000, 0.01);
  std::vector<SampleRow> rows;
  rows.reserve(200);
  for (std::uint64_t i = 0; i < 200; ++i) rows.push_back({logits, {.top_k = i % 2 == 0 ? 5 : 1000}, i});
  const Draws draws = draw_batch(rows);
  EXPECT_TRUE(allowed(rows, draws));
  std::array<std::set<int>, 2> seen;
  for (std::size_t i = 0; i < rows.size(); ++i) seen[i % 2].insert(draws.tokens[i]);
  EXPECT_EQ(seen[0].size(), 5);
  EXPECT_GT(seen[1].size(), 80);
}

TEST_P(Sample, SurvivesArbitraryBits) {
  std::vector<SampleRow> rows = mixed_rows(3000, false);
  const auto any_float = [&] { return std::bit_cast<float>(static_cast<std::uint32_t>(random())); };
  for (SampleRow& row : rows) {
    for (double& logit : row.logits) logit = any_float();
    if (random() % 2 == 0)
      row.params = {std::abs(any_float()), static_cast<int>(random() % 4000), any_float(), any_float()};
  }
  const Draws draws = draw_batch(rows);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    ASSERT_THAT(draws.tokens[i], AllOf(::testing::Ge(0), ::testing::Lt(3000)));
    EXPECT_TRUE(draws.valid[i] == 0 || rows[i].logits[draws.tokens[i]] > -kInf);
  }
}

// On Hopper the batch's size also changes how many blocks share a row.
TEST_P(Sample, GivesARowTheSameTokenInAnyBatch) {
  std::vector<SampleRow> rows = mixed_rows(70000, false);
  const Tokens together = draw_batch(rows).tokens;
  EXPECT_EQ(draw_batch(rows).tokens, together);
  for (std::size_t i = 0; i < rows.size(); ++i)
    EXPECT_THAT(draw_batch({rows[i]}).tokens, ElementsAre(together[i])) << i;
  std::ranges::reverse(rows);
  EXPECT_TRUE(std::ranges::equal(draw_batch(rows).tokens | std::views::reverse, together));
}

TEST_P(Sample, GivesTheSameTokensInEveryConfiguration) {
  const std::vector<SampleRow> rows = mixed_rows(70000, true);
  const Draws expected = draw_batch(rows, {}, runtime.op("sample", {.variant = "portable"}));
  for (const int threads : {256, 1024})
    EXPECT_EQ(draw_batch(rows, {}, open({{"THREADS", threads}})), expected) << threads;
}

// The statistical tests would take too long on the CPU's model, so there a cluster is held to one block's
// tokens.
using SampleInClusters = Sample;

TEST_P(SampleInClusters, GivesOneBlocksTokensOnEveryPath) {
  for (const bool joint : {false, true}) {
    const std::vector<SampleRow> rows = mixed_rows(20000, joint);
    const Draws draws = draw_batch(rows);
    EXPECT_TRUE(allowed(rows, draws));
    EXPECT_EQ(draws, draw_batch(rows, {}, runtime.op("sample", {.variant = "portable"})));
    // A row that is alone is shared, however few cores there are.
    for (std::size_t i = 0; i < rows.size(); ++i)
      EXPECT_THAT(draw_batch({rows[i]}).tokens, ElementsAre(draws.tokens[i])) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(On, SampleInClusters, ::testing::Values(Place{"cpu:sm_90a", "hopper"}), name_of);

TEST_P(Sample, UsesAllSixtyFourBitsOfEachRowsSeedAndOffset) {
  const Logits flat(100000);
  const std::uint64_t high = std::uint64_t{1} << 63;
  const Tokens tokens = draw_batch({{flat, {}, 1111},
                                    {flat, {}, 2222},
                                    {flat, {}, 1111 + high},
                                    {flat, {}, 1111, high},
                                    {flat, {}, 1111, 1},
                                    {flat, {}, 1111}})
                            .tokens;
  EXPECT_EQ(std::set(tokens.begin(), tokens.end()).size(), 5);
  EXPECT_EQ(tokens.back(), tokens.front());
}

TEST_P(Sample, ReadsASharedSeedAndOffsetFromDeviceMemory) {
  const Buffer row = upload(f32, std::vector<float>(1000));
  const Tensor logits(row.data(), device, f32, {8, 1000}, {0, 1});
  const Buffer state = upload(u64, std::vector<std::uint64_t>{42, 3});
  const Tensor seed(state.data(), device, u64, {});
  const Tensor offset(static_cast<std::uint64_t*>(state.data()) + 1, device, u64, {});
  const Buffer from_device = poisoned(i32, {8});
  const Buffer from_host = poisoned(i32, {8});
  sample(open(), logits, from_device, {.seed = seed, .offset = offset});
  sample(open(), logits, from_host, {.seed = 42, .offset = 3});
  const Tokens tokens = from_device.download<std::int32_t>();
  EXPECT_EQ(tokens, from_host.download<std::int32_t>());
  EXPECT_GT(std::set(tokens.begin(), tokens.end()).size(), 4);
}

TEST_P(Sample, ReachesRowsPastFourGibibytes) {
  constexpr std::int64_t kStride = (std::int64_t{1} << 31) + 8;
  const Buffer memory(device, bf16, {kStride + 4});
  const std::array<std::uint16_t, 8> rows{0, 0x4000, 0, 0, 0, 0, 0, 0x4000};
  for (std::int64_t row = 0; row < 2; ++row) {
    ASSERT_EQ(kiln_device_copy(device, static_cast<std::uint16_t*>(memory.data()) + (row * kStride),
                               &rows[4 * row], 8, nullptr),
              KILN_OK);
  }
  const Buffer tokens = poisoned(i32, {2});
  sample(open(), Tensor(memory.data(), device, bf16, {2, 4}, {kStride, 1}), tokens, {.temperature = 0});
  EXPECT_THAT(tokens.download<std::int32_t>(), ElementsAre(1, 3));
}

TEST_P(Sample, DoesNothingForNoRowsAndRefusesEmptyOnes) {
  sample(open(), Tensor(nullptr, device, f32, {0, 100}), Tensor(nullptr, device, i32, {0}));
  EXPECT_EQ(runtime.stats().compiles + runtime.stats().disk_hits, 0);
  const Buffer tokens = poisoned(i32, {2});
  EXPECT_THAT(error_of([&] { sample(open(), Tensor(nullptr, device, f32, {2, 0}), tokens); }),
              mentions("V >= 1", "V = 0"));
}

}  // namespace
}  // namespace kiln::test
