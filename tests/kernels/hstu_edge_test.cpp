// HSTU attention at the edges of its time buckets, and on inputs that break its rules.
#include <cmath>

#include "tests/kernels/hstu_fixture.hpp"

namespace kiln::test {
namespace {

using ::testing::Truly;

bool is_finite(double value) { return std::isfinite(value); }

class HstuEdges : public HstuFixture {
 protected:
  // Each difference gets a sequence of one token, whose output tells its bucket modulo 16.
  void expect_buckets(TimeRule rule, int buckets, const std::vector<std::pair<std::int64_t, int>>& wanted) {
    HstuProblem problem =
        random_problem({.lengths = Integers(wanted.size(), 1), .buckets = buckets, .time = rule});
    problem.max_seq_len = 1;
    problem.timestamps.clear();
    for (const auto& [difference, bucket] : wanted)
      problem.timestamps.insert(problem.timestamps.end(), {-77, difference - 77});
    std::ranges::fill(problem.q, 0);
    std::ranges::fill(problem.v, 1);
    std::ranges::fill(problem.pos_weights, 0);
    for (int bucket = 0; bucket <= buckets; ++bucket) problem.ts_weights[bucket] = 16 + (bucket % 16);

    const Numbers out = forward(problem);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      EXPECT_EQ(out[i * problem.heads * problem.v_size] - 16, wanted[i].second % 16)
          << wanted[i].first << " belongs in bucket " << wanted[i].second;
    }
  }
};

TEST_P(HstuEdges, ADifferenceOnASquareRootsEdgeIsInTheLaterBucket) {
  for (const int delta : {0, -7, 100'000'000}) {
    std::vector<std::pair<std::int64_t, int>> wanted{
        {-1'000'000'000, 0}, {INT64_MAX / 2, 2048}, {INT64_MIN / 2, 0}};
    for (int bucket = 1; bucket <= 2048; bucket += bucket < 20 || bucket > 2040 ? 1 : 43) {
      const std::int64_t edge = (std::int64_t{60} * bucket * bucket) - delta;
      wanted.insert(wanted.end(), {{edge - 1, bucket - 1}, {edge, bucket}});
    }
    expect_buckets({.delta = static_cast<float>(delta)}, 2048, wanted);
  }
}

// The difference and delta nearly cancel, which f32 cannot do to within such narrow buckets.
TEST_P(HstuEdges, EdgesAreExactUnderADeltaThatDwarfsThem) {
  for (const int delta : {-16'000, -8'000'001}) {
    std::vector<std::pair<std::int64_t, int>> wanted;
    for (int time = -1; time < 30; ++time)
      wanted.emplace_back(time - delta, static_cast<int>(std::sqrt(std::max(time, 0) * 16.0)));
    expect_buckets({.incr = 0.0625F, .delta = static_cast<float>(delta)}, 100, wanted);
  }
}

TEST_P(HstuEdges, LogarithmicEdgesAreExactToo) {
  constexpr float kStep = 0.301F;
  std::vector<std::pair<std::int64_t, int>> wanted{{-5, 0}, {0, 0}, {1, 0}, {2, 2}, {INT64_MAX / 2, 100}};
  for (int bucket = 8; bucket <= 100; ++bucket) {
    const auto edge =
        static_cast<std::int64_t>(std::ceil(std::exp(static_cast<long double>(kStep) * bucket)));
    wanted.insert(wanted.end(), {{edge - 1, bucket - 1}, {edge, bucket}});
  }
  expect_buckets({true, 1, kStep}, 100, wanted);
}

TEST_P(HstuEdges, TakesTimesInNanosecondsAndAnyBucketWidths) {
  check({.time = {.incr = 6e10F}, .longest_pause = 1'500'000'000'000});
  check({.time = {.incr = 3e6F}, .longest_pause = 30'000'000});  // only the longest sequence passes 2^30
  check({.time = {.incr = 1e-9F, .div = 3}, .longest_pause = 2});
  check({.time = {.incr = 1e38F, .div = 1e38F}});
  check({.buckets = 2000, .time = {.incr = 7, .div = 0.37F, .delta = -2000.5F}, .context = 30});
  check({.time = {true, 5000, 1e-4F, 0.25F}});
}

TEST_P(HstuEdges, NoSequenceSpoilsAnother) {
  HstuProblem problem = random_problem({.lengths = {70, 3, 90, 5}});
  const HstuResults clean = both_ways(problem);
  const std::int64_t row = problem.heads * problem.qk_size;
  for (Numbers* values : {&problem.q, &problem.k, &problem.v, &problem.dout}) {
    std::fill_n(values->begin() + (70 * row), 3 * row, std::nan(""));
    std::fill_n(values->begin() + (163 * row), 5 * row, HUGE_VAL);
  }
  const HstuResults spoilt = both_ways(problem);
  for (const char* name : {"out", "dq", "dk", "dv"}) {
    for (const auto& [first, last] : {std::pair{0, 70}, {73, 163}}) {
      const auto part = [begin = first * row, end = last * row](const Numbers& all) {
        return Numbers(all.begin() + begin, all.begin() + end);
      };
      EXPECT_TRUE(are_near(part(spoilt.at(name)), part(clean.at(name)), 0)) << name;
    }
  }
  EXPECT_THAT(spoilt.at("d_pos_weights"), Not(Each(Truly(is_finite))));
}

TEST_P(HstuEdges, ClearsTheRowsThatNoSequenceHas) {
  HstuProblem problem = random_problem({.lengths = {40, 40, 40}});
  problem.offsets = {7, 30, 30, 66};
  check_problem(problem);
  problem.offsets = {9, 9, 9, 9};
  check_problem(problem);
}

// The gaps around the tensors show a stray access, and so does compute-sanitizer.
TEST_P(HstuEdges, StaysInBoundsWhateverTheIntegersHold) {
  const Integers odd{INT64_MIN, -1, 0, 1, 60, 199, 200, 201, INT32_MAX, INT64_MAX};
  for (int round = 0; round < 12; ++round) {
    HstuProblem problem =
        random_problem({.lengths = {50, 50, 50, 50}, .targets = {0, 0, 0, 0}, .context = round % 3});
    for (Integers* values : {&problem.offsets, &problem.targets, &problem.timestamps}) {
      for (std::int64_t& value : *values) value = random() % 3 == 0 ? value : odd[random() % odd.size()];
    }
    const HstuResults results = both_ways(problem, {.gaps = {8, 4096}});
    EXPECT_THAT(results.at("d_ts_weights"), Each(Truly(is_finite)));
    EXPECT_THAT(results.at("d_pos_weights"), Each(Truly(is_finite)));
  }
}

INSTANTIATE_TEST_SUITE_P(On, HstuEdges, ::testing::ValuesIn(hstu_places()), name_of);

using HstuCalls = HstuFixture;

TEST_P(HstuCalls, TheTypedFunctionsNeedOnlyLinearWorkspace) {
  const HstuProblem problem = random_problem({});
  const HstuTensors tensors(device, problem, {});
  HstuGradients gradients = tensors.gradients();
  gradients.d_ts_weights = nullptr;
  const std::size_t bytes = hstu_workspace_bytes(runtime, tensors.inputs(), gradients);
  EXPECT_LE(hstu_workspace_bytes(runtime, tensors.inputs(), tensors.output()), bytes);
  EXPECT_LE(bytes, problem.q.size() * 2);
  const Buffer memory = poisoned(u8, {static_cast<std::int64_t>(bytes)});
  const std::span workspace = memory.as_workspace().first(bytes);
  hstu_attention(runtime, tensors.inputs(), tensors.output(), workspace);
  hstu_attention_backward(runtime, tensors.inputs(), gradients, workspace);
  for (const auto& [name, values] : hstu_reference(problem)) {
    if (name == "d_ts_weights") continue;
    EXPECT_LE(relative_error(tensors.read(name), values), 1e-2) << name;
  }
}

TEST_P(HstuCalls, TakesABatchWithNoTokens) {
  const Tensor none(nullptr, device, bf16, {0, 2, 32});
  const Buffer memory = poisoned(u8, {1 << 16});
  const std::span workspace = memory.as_workspace();
  const Buffer weights = upload(f32, std::vector{1.0F, 2.0F, 3.0F});
  for (const Integers& offsets : {Integers{0}, Integers{0, 0, 0}}) {
    const Buffer seq_offsets = upload(i64, offsets);
    const Buffer gradient = poisoned(f32, {3});
    const HstuInputs inputs{none, none, none, seq_offsets, 8, 1, nullptr, 0, 0, nullptr, nullptr, &weights};
    hstu_attention(runtime, inputs, {none}, workspace);
    hstu_attention_backward(runtime, inputs, {none, none, none, none, nullptr, &gradient}, workspace);
    EXPECT_THAT(gradient.download<float>(), Each(0));
  }
}

TEST_P(HstuCalls, NamesWhatIsInconsistent) {
  const HstuProblem problem = random_problem({.targets = Integers(6)});
  const HstuTensors tensors(device, problem, {});
  const auto refusal = [&](const auto& change) {
    HstuInputs inputs = tensors.inputs();
    HstuOutput output = tensors.output();
    change(inputs, output);
    return error_of([&] { hstu_attention(runtime, inputs, output, {}); });
  };
  const Buffer four = poisoned(f32, {4});
  const Buffer few_targets = poisoned(i64, {4});
  EXPECT_THAT(refusal([](auto&, auto&) {}), mentions("workspace"));
  EXPECT_THAT(refusal([](auto& in, auto&) { in.max_seq_len = 0; }), mentions("'max_seq_len'"));
  EXPECT_THAT(refusal([](auto& in, auto&) { ++in.max_seq_len; }),
              mentions("timestamps.shape[1] == max_seq_len + 1"));
  EXPECT_THAT(refusal([](auto& in, auto&) { in.max_attn_len = -1; }), mentions("'max_attn_len'"));
  EXPECT_THAT(refusal([](auto& in, auto&) { in.alpha = NAN; }), mentions("'alpha'"));
  EXPECT_THAT(refusal([](auto& in, auto&) { in.time_bucket_incr = 0; }),
              mentions("positive(time_bucket_incr)"));
  EXPECT_THAT(refusal([](auto& in, auto&) { in.timestamps = nullptr; }), mentions("has(timestamps)"));
  EXPECT_THAT(refusal([](auto& in, auto&) { in.ts_weights = nullptr; }), mentions("has(ts_weights)"));
  EXPECT_THAT(refusal([&](auto& in, auto&) { in.pos_weights = &four; }),
              mentions("pos_weights.shape[0] == 2 * P - 1"));
  EXPECT_THAT(refusal([&](auto& in, auto&) { in.num_targets = &few_targets; }), mentions("B"));
  EXPECT_THAT(refusal([](auto&, auto& out) { out.last_queries = 2; }), mentions("q.shape[0] == Lq"));
}

INSTANTIATE_TEST_SUITE_P(On, HstuCalls,
                         ::testing::Values(Place{"cpu", "portable"}, Place{"cuda", "portable"},
                                           Place{"hip", "portable"}),
                         name_of);

}  // namespace
}  // namespace kiln::test
