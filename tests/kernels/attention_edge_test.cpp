// Attention where others have gone wrong: garbage in the cache and the tables, empty rows, and huge offsets.
#include <cmath>

#include <numbers>

#include "tests/kernels/attention_fixture.hpp"

namespace kiln::test {
namespace {

class AttentionEdge : public AttentionFixture {
 protected:
  // Only each head's first element is not zero, and the queries' are 1. So the keys are the logits.
  static AttentionProblem plain(int queries, const Numbers& keys, const Numbers& values,
                                AttentionRules rules = {}) {
    AttentionProblem problem{.rules = std::move(rules)};
    problem.rules.scale = 1;
    const auto rows = [&](const Numbers& firsts, std::size_t heads) {
      Rows made(firsts.size(), Numbers(heads * problem.size));
      for (std::size_t i = 0; i < firsts.size() * heads; ++i)
        made[i / heads][i % heads * problem.size] = firsts[i / heads];
      return made;
    };
    problem.sequences = {{rows(Numbers(queries, 1), problem.heads), rows(keys, problem.kv_heads),
                          rows(values, problem.kv_heads)}};
    return problem;
  }

  static Numbers firsts(const Rows& rows) {
    Numbers values;
    for (const Numbers& row : rows) values.push_back(row.front());
    return values;
  }

  // By the kernel for decoding, and by the other.
  void expect(const AttentionProblem& problem, const Numbers& out, const Numbers& lse,
              AttentionSetup setup = {}) {
    for (const int hint : {1, 1000}) {
      setup.max_q_len = hint;
      const AttentionResults got = run(problem, setup);
      EXPECT_TRUE(are_near(firsts(got.out), out, 4e-3)) << hint;
      EXPECT_TRUE(are_near(firsts(got.lse), lse, 2e-7, 1e-4)) << hint;
    }
  }

  Arg& argument(std::vector<Arg>& args, const std::string& name) {
    return args[runtime.op("attention").position(name)];
  }
};

TEST_P(AttentionEdge, IgnoresUnusedSlotsAndThoseBehindTheWindow) {
  expect(plain(1, {0, 0}, {2, 4}), {3}, {M_LN2});
  expect(plain(1, {0, 0, 0, 0}, {1, 2, 4, 8}, {.window_left = 1}), {6}, {M_LN2});
}

TEST_P(AttentionEdge, AlignsTheLastQueryWithTheLastKey) {
  expect(plain(2, {0, 0, 0}, {3, 6, 9}), {4.5, 6}, {M_LN2, std::log(3)});
  expect(plain(3, {0}, {5}), {0, 0, 5}, {-HUGE_VAL, -HUGE_VAL, 0});
  expect(plain(1, {}, {}, {.sinks = Numbers(6, 1.5)}), {0}, {1.5});
}

TEST_P(AttentionEdge, CountsASinkOnceHoweverTheKeysAreSplit) {
  Numbers values(8192);
  values[8190] = 3, values[8191] = 6;
  expect(plain(1, Numbers(8192), values, {.window_left = 1, .sinks = Numbers(6)}), {3}, {std::log(3)});
  expect(plain(1, Numbers(1000), Numbers(1000, 2), {.sinks = Numbers(6, std::log(1000))}), {1},
         {std::log(2000)});
}

TEST_P(AttentionEdge, ScalesAnEightBitCacheInEachForm) {
  const AttentionProblem problem = plain(1, {2, 0}, {8, 0}, {.k_scale = {0.5, 0.5}, .v_scale = {0.25, 0.25}});
  for (const CacheForm form : {CacheForm::kPaged, CacheForm::kPacked, CacheForm::kDense})
    expect(problem, {1.4621}, {std::log(1 + M_E)},
           {.type = f16, .cache_type = f8_e4m3, .form = form, .page_rows = 5});
}

TEST_P(AttentionEdge, KeepsANanInALiveKeyToItsOwnSequence) {
  for (const int hint : {1, 1000}) {
    AttentionProblem problem = drawn({}, {{1, 400}, {1, 400}, {1, 5}});
    const AttentionResults wanted = attention_reference(problem);
    problem.sequences[1].k[17][0] = kNan;
    AttentionResults got = run(problem, {.max_q_len = hint});
    EXPECT_TRUE(std::isnan(got.out[1][0]) && std::isnan(got.lse[1][0]));
    got.out[1] = wanted.out[1], got.lse[1] = wanted.lse[1];
    expect_near(got, wanted, bf16);
  }
}

TEST_P(AttentionEdge, TakesLogitsFarFromZero) {
  expect(plain(1, {-30720, -30720}, {2, 4}), {3}, {-30720 + M_LN2});
  for (const double logit : {0x1.4p33, 0x1.cp40, -0x1.ap36})
    expect(plain(1, {logit, logit}, {2, 4}), {3}, {logit});
}

// Rises that need no rescale take turns with those that do, and the first must not overflow an f16.
TEST_P(AttentionEdge, FollowsLogitsThatKeepRising) {
  Numbers keys(700), values(700);
  for (int i = 0; i < 700; ++i) keys[i] = 5 * std::floor(i / 50.0), values[i] = i / 50 % 3;
  const AttentionProblem problem = plain(2, keys, values);
  check(problem, {.type = f16, .batch_invariant = true});
  check(problem, {.max_q_len = 2});
}

// At 2^27 a float's step is 16, and a weight of 2^16 would overflow an f16.
TEST_P(AttentionEdge, RescalesForOneStepOfAHugeLogit) {
  AttentionProblem problem = plain(1, Numbers(400, 32768), Numbers(400, 1));
  problem.rules.scale = std::numbers::ln2_v<float>;
  problem.sequences[0].q[0][0] = 4096, problem.sequences[0].q[0][1] = 1;
  for (int key = 0; key < 400; ++key) problem.sequences[0].k[key][1] = key < 200 ? 16 : 32;
  EXPECT_NEAR(run(problem, {.type = f16, .batch_invariant = true}).out[0][0], 1, 1e-3);
}

TEST_P(AttentionEdge, KeepsTinyWeightsBesideAKeyThatDrawsNearlyAll) {
  Numbers keys(32), values(32, 1);
  keys[0] = 16, values[0] = 0;
  const double wanted = 31 / (std::exp(16) + 31);
  EXPECT_NEAR(run(plain(1, keys, values), {.cache_type = f8_e4m3}).out[0][0], wanted, wanted / 100);
}

TEST_P(AttentionEdge, ClampsALengthThatDoesNotFitInThirtyTwoBits) {
  const AttentionProblem problem = drawn({}, {{1, 16}, {1, 16}});
  AttentionTensors tensors(device, problem, {});
  const Tensor first_pages(tensors.options.page_table->view().data, device, i32, {2, 1}, {2, 1});
  tensors.options.page_table = &first_pages;
  tensors.options.kv_lens = &tensors.add(i64, {0x1p32 + 3, 3 - 0x1p32}, {2});
  call("attention", tensors.args());
  AttentionResults wanted = attention_reference(problem);
  wanted.out[1].assign(wanted.out[1].size(), 0), wanted.lse[1].assign(wanted.lse[1].size(), -HUGE_VAL);
  expect_near(tensors.results(), wanted, bf16);
}

TEST_P(AttentionEdge, ReachesPagesPastTheFirstTwoBillionElements) {
  constexpr std::int64_t kPage = 131072, kStride = std::int64_t{16} * 8 * 128;
  const Buffer pool(device, bf16, {kPage + 1, kStride});
  const std::vector<std::uint16_t> sevens(128, 0x40e0);
  ASSERT_EQ(kiln_device_copy(device, static_cast<std::uint16_t*>(pool.data()) + (kPage * kStride),
                             sevens.data(), 256, nullptr),
            KILN_OK);
  const Tensor cache(pool.data(), device, bf16, {kPage + 1, 16, 2, 64}, {kStride, 128, 64, 1});
  const AttentionProblem problem = plain(1, {0}, {0});
  AttentionTensors tensors(device, problem, {});
  std::vector<Arg> args = tensors.args();
  argument(args, "k") = argument(args, "v") = cache;
  argument(args, "page_table") = tensors.add(i32, {kPage}, {1, 1});
  call("attention", args);
  EXPECT_THAT(tensors.results().out[0], Each(7));
}

TEST_P(AttentionEdge, FollowsNewLengthsInABoundCallAndCompilesNothingForNewSizes) {
  constexpr std::int64_t kKeys = 100000, kWidth = kKeys / 16;
  Numbers values(32, 1), table(kWidth);
  std::fill_n(values.begin(), 16, 0);
  std::fill(table.begin() + (3 * kWidth / 4), table.end(), 1);
  const AttentionProblem problem = plain(1, Numbers(32), values);
  AttentionTensors tensors(device, problem, {.form = CacheForm::kDense});
  std::vector<Arg> args = tensors.args();
  const Tensor k(argument(args, "k").value.tensor->data, device, bf16, {2, 16, 2, 64}, {4096, 256, 128, 1});
  const Tensor v(argument(args, "v").value.tensor->data, device, bf16, {2, 16, 2, 64}, {4096, 256, 128, 1});
  Buffer length = upload(i32, std::vector{1});
  argument(args, "k") = k, argument(args, "v") = v, argument(args, "kv_lens") = length;
  argument(args, "page_table") = tensors.add(i32, table, {1, kWidth});
  const Op op = runtime.op("attention", {GetParam().variant});
  const Buffer workspace = poisoned(u8, {static_cast<std::int64_t>(op.query(args).workspace_bytes)});
  const BoundCall bound = op.bind(args, workspace.as_workspace());
  bound();
  EXPECT_EQ(tensors.results().lse[0][0], 0);
  length.upload(std::vector{static_cast<int>(kKeys)});
  bound();
  EXPECT_NEAR(tensors.results().out[0][0], 0.25, 1e-3);
  EXPECT_NEAR(tensors.results().lse[0][0], 11.513, 1e-3);

  runtime.freeze(KILN_FROZEN_REFUSING);
  const AttentionProblem other = drawn({}, {{70, 90}, {1, 33}, {2, 2}});
  const AttentionTensors others(device, other, {});
  EXPECT_EQ(op.query(others.args()).workspace_bytes, workspace.bytes());
  op(others.args(), nullptr, workspace.as_workspace());
  expect_near(others.results(), attention_reference(other), bf16);
}

// The cache is finite here, and lies between guards of infinities that any stray read would bring in.
TEST_P(AttentionEdge, StaysWithinItsTensorsWhateverTheIndicesHold) {
  const AttentionProblem problem = drawn({.rules = {.causal = false}}, {{30, 1}, {1, 1}, {9, 1}});
  const auto wild = [&](std::size_t count, int usual) {
    Numbers values(count);
    for (double& value : values) {
      const auto small = static_cast<double>(random() % usual);
      value = std::array<double, 6>{small, small, small, -small, INT32_MAX, INT32_MIN}[random() % 6];
    }
    return values;
  };
  Rows cache(3UL * 96, Numbers(128, HUGE_VAL));
  std::fill_n(cache.begin() + 96, 96, Numbers(128, 1));
  const Matrix guarded(device, bf16, cache);
  for (int round = 0; round < 18; ++round) {
    const std::int64_t pages = std::array{6, 1, 3}[round % 3];
    const Tensor within(static_cast<std::uint16_t*>(guarded.data()) + (96L * 128), device, bf16,
                        {pages, 96 / pages, 2, 64});
    AttentionTensors tensors(device, problem, {.max_q_len = round % 2});
    tensors.options.q_offsets = &tensors.add(i32, wild(4, 50), {4});
    tensors.options.kv_lens = &tensors.add(i64, wild(3, 200), {3});
    tensors.options.kv_starts = round < 9 ? &tensors.add(i32, wild(3, 30), {3}) : nullptr;
    tensors.options.page_table = round % 3 == 0 ? &tensors.add(i32, wild(12, 8), {3, 4}) : nullptr;
    tensors.options.kv_offsets = round % 3 == 1 ? &tensors.add(i32, wild(4, 120), {4}) : nullptr;
    std::vector<Arg> args = tensors.args();
    argument(args, "k") = argument(args, "v") = within;
    call("attention", args);
    for (const Numbers& row : tensors.results().out)
      EXPECT_THAT(row, Each(::testing::AnyOf(0, ::testing::DoubleNear(1, 0.01)))) << round;
  }
}

TEST_P(AttentionEdge, SharesOutTheQueriesEvenlyWithoutOffsets) {
  const AttentionProblem problem = drawn({}, {{3, 40}, {3, 7}});
  AttentionTensors tensors(device, problem, {.form = CacheForm::kDense});
  tensors.options.q_offsets = nullptr;
  call("attention", tensors.args());
  expect_near(tensors.results(), attention_reference(problem), bf16);
}

TEST_P(AttentionEdge, FindsNoKeysInATableWithNoColumns) {
  const AttentionProblem problem = drawn({}, {{2, 3}});
  AttentionTensors tensors(device, problem, {});
  const Tensor no_table(nullptr, device, i32, {1, 0});
  tensors.options.page_table = &no_table;
  call("attention", tensors.args());
  EXPECT_THAT(tensors.results().out, Each(Each(0)));
}

TEST_P(AttentionEdge, ClearsTheRowsOfABatchWithNoSequences) {
  const AttentionProblem problem = drawn({}, {{2, 3}});
  AttentionTensors tensors(device, problem, {});
  const Tensor no_table(nullptr, device, i32, {0, 1}), no_lengths(nullptr, device, i32, {0});
  tensors.options.q_offsets = nullptr;
  tensors.options.page_table = &no_table, tensors.options.kv_lens = &no_lengths;
  call("attention", tensors.args());
  EXPECT_THAT(tensors.results().out, Each(Each(0)));
  EXPECT_THAT(tensors.results().lse, Each(Each(-HUGE_VAL)));
}

INSTANTIATE_TEST_SUITE_P(On, AttentionEdge, ::testing::ValuesIn(attention_places()), name_of);

TEST(AttentionArguments, ThatDoNotFitAreNamed) {
  const Runtime runtime({.cache_dir = shared_cache()});
  const Device cpu = Device::cpu();
  const Buffer q(cpu, bf16, {4, 6, 32}), out(cpu, bf16, {4, 6, 32}), cache(cpu, bf16, {2, 16, 2, 32});
  const Buffer table(cpu, i32, {2, 1}), lengths(cpu, i32, {2}), offsets(cpu, i32, {3}), four(cpu, i32, {4});
  const auto refusal = [&](const Tensor& k, const AttentionOptions& options) {
    return error_of([&] { attention_workspace_bytes(runtime, q, k, k, out, options); });
  };
  EXPECT_THAT(refusal(cache, {.page_table = &table}), mentions("page_table", "kv_lens"));
  EXPECT_THAT(refusal(cache, {.page_table = &table, .kv_offsets = &offsets, .kv_lens = &lengths}),
              mentions("page_table", "kv_offsets"));
  EXPECT_THAT(refusal(cache, {.kv_offsets = &offsets}), mentions("kv_offsets", "P == 1"));
  EXPECT_THAT(refusal(cache, {.kv_lens = &four}), mentions("B == P"));
  const Tensor none(nullptr, cpu, i32, {0});
  EXPECT_THAT(refusal(cache, {.kv_lens = &none}), mentions("B == P"));
  EXPECT_THAT(refusal(cache, {.softcap = 1e5}), mentions("softcap"));
  EXPECT_THAT(refusal(cache, {.window_left = -2}), mentions("window_left"));
  EXPECT_THAT(refusal(cache, {.softcap = -1}), mentions("softcap"));
  EXPECT_THAT(refusal(Buffer(cpu, bf16, {3, 16, 2, 32}), {}), mentions("q_offsets", "L % "));
  EXPECT_THAT(refusal(Buffer(cpu, bf16, {2, 16, 4, 32}), {}), mentions("H % Hkv == 0"));
  EXPECT_THAT(refusal(Buffer(cpu, f16, {2, 16, 2, 32}), {}), mentions("KV == T"));
  EXPECT_THAT(refusal(Buffer(cpu, bf16, {2, 16, 2, 64}), {}), mentions("'k'", "D"));
}

}  // namespace
}  // namespace kiln::test
