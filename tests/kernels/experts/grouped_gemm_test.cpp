// Every variant of grouped_gemm. Most tests share one N and K, since those are compiled in.
#include <kiln/ops/grouped_gemm.hpp>
#include <numeric>

#include "tests/kernels/experts/quantized.hpp"

namespace kiln::test {
namespace {

struct Grouping {
  std::int64_t m = 300;
  std::int64_t experts = 6;
  // These groups are unaligned, and empty, of one row, or of several tiles. Rows lie before and after them.
  Indices offsets{2, 19, 19, 20, 231, 231, 290};
  Indices counts{};
  std::int64_t n = 136;
  std::int64_t k = 208;
  DType type = bf16;
  DType weights = type;
  DType output = bf16;
  Scaling scaling = Scaling::kNone;
  bool has_bias = false;
  Gating gating = kUngated;
  std::int32_t expected_rows = 0;
  std::int64_t gap = 16;
};

// What y holds before a call. A NaN would hide a row that was computed from dead rows, which are NaN too.
constexpr double kUntouched = 7;

struct GroupedCall {
  GroupedCall(Device device, Grouping grouping)
      : p(std::move(grouping)),
        a(device, {p.m, p.k}, {p.type, has_a_scales() ? p.scaling : Scaling::kNone, 1, 1, false, p.gap},
          random),
        w(device, {p.experts, p.n, p.k},
          {p.weights, p.scaling, 1 / std::sqrt(p.k + 1), 128, p.gating.gate == Gate::kHalves, p.gap}, random),
        y(device, p.output, {p.m, columns}, Numbers(p.m * columns, kUntouched), p.gap) {
    if (p.has_bias)
      create(bias, device, p.output, Dims{p.experts, p.n}, uniform_numbers(random, p.experts * p.n, -1, 1));
    if (!p.offsets.empty()) create(offsets, device, i32, Dims{p.experts + 1});
    if (!p.counts.empty()) create(counts, device, i32, Dims{p.experts});
    if (p.scaling != Scaling::kNone) create(w_scale, w.scales->flat());
    regroup(p.offsets, p.counts);
  }

  bool has_a_scales() const { return p.scaling != Scaling::kBlocks || p.type.bits == 8; }

  void regroup(const Indices& new_offsets, const Indices& new_counts) {
    if (offsets) offsets->write({new_offsets.begin(), new_offsets.end()});
    if (counts) counts->write({new_counts.begin(), new_counts.end()});
    y.fill(kUntouched);
    group_of.assign(p.m, -1);
    const auto start = [&](std::int64_t group) {
      return offsets ? std::clamp<std::int64_t>(new_offsets[group], 0, p.m) : group * (p.m / p.experts);
    };
    for (std::int64_t group = 0; group < p.experts; ++group) {
      const std::int64_t end =
          counts ? std::min(start(group + 1), start(group) + new_counts[group]) : start(group + 1);
      for (std::int64_t row = start(group); row < end; ++row) group_of[row] = group;
    }
  }

  void spoil_dead_rows() {
    const auto spoil = [&](Operand& operand) {
      Numbers values = operand.values();
      for (std::int64_t i = 0; i < operand.size(); ++i) {
        if (group_of[i / (operand.size() / p.m)] < 0) values[i] = kNan;
      }
      operand.write(values);
    };
    if (p.type.code != KILN_INT) spoil(a.stored);
    if (a.scales && p.scaling != Scaling::kTensor) spoil(*a.scales);
  }

  std::vector<Arg> args() const {
    GroupedGemmOptions options{if_present(offsets), if_present(counts), if_present(bias), p.gating.activation,
                               p.gating.gate,       p.gating.alpha,     p.gating.limit,   p.gating.up_offset};
    options.expected_rows = p.expected_rows;
    if (p.scaling == Scaling::kBlocks) {
      options.a_block_scales = if_present(a.scales), options.w_block_scales = &*w.scales;
    } else if (p.scaling != Scaling::kNone) {
      options.a_scale = *a.scales, options.w_scale = *w_scale;
    }
    const std::array all = grouped_gemm_args(a.stored, w.stored, y, options);
    return {all.begin(), all.end()};
  }

  Estimate expected(std::int64_t row, std::int64_t column) const {
    return gated_estimate(p.gating, column, p.n, [&](std::int64_t n) {
      const std::int64_t of_w = (group_of[row] * p.n) + n;
      Estimate sum =
          dot_product(row_in(a.dense, row, p.k), row_in(w.dense, of_w, p.k), share_lost(p.type, p.k));
      if (bias) sum.value += bias->values()[of_w];
      return sum;
    });
  }

  // `term` gives what a hook adds to an output.
  void expect_right(const std::function<double(std::int64_t, std::int64_t)>& term = {}) const {
    const Numbers got = y.read();
    for (std::int64_t i = 0; i < y.size(); ++i) {
      if (group_of[i / columns] < 0 ? got[i] != kUntouched : std::isnan(got[i]))
        FAIL() << "row " << i / columns << ", of group " << group_of[i / columns] << ", has " << got[i];
    }
    for (const std::int64_t i : places_to_check(y.size(), p.k)) {
      const std::int64_t row = i / columns, column = i % columns;
      if (group_of[row] < 0) continue;
      auto [value, slack] = expected(row, column);
      if (term) value += term(row, column);
      ASSERT_NEAR(got[i], value, slack + (precision_of(p.output) * std::abs(value)))
          << "at " << row << ", " << column << ", in group " << group_of[row];
    }
  }

  Grouping p;
  std::int64_t columns = p.gating.gate == Gate::kNone ? p.n : p.n / 2;
  std::mt19937_64 random{1};
  ScaledOperand a, w;
  Operand y;
  std::unique_ptr<Operand> bias, offsets, counts;
  std::unique_ptr<Tensor> w_scale;
  std::vector<std::int64_t> group_of;  // for each row, or -1 if it is not live
};

class GroupedGemm : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (!IsSkipped()) skip_unless_served("grouped_gemm");
  }

  Op open(const std::string& module = "grouped_gemm") const { return op_for(module); }

  void check(const Grouping& grouping) const {
    SCOPED_TRACE(fmt::format("{} x {} x {}, {} bits, scaling {}, gate {}, {} rows expected", grouping.m,
                             grouping.n, grouping.k, grouping.type.bits, static_cast<int>(grouping.scaling),
                             static_cast<int>(grouping.gating.gate), grouping.expected_rows));
    GroupedCall call(device, grouping);
    call.spoil_dead_rows();
    open()(call.args());
    call.expect_right();
    if (!on_gpu()) return;
    const std::string first = call.y.read_bytes();
    call.y.fill(kUntouched);
    open()(call.args());
    EXPECT_TRUE(call.y.read_bytes() == first) << "a second call gave other bits";
  }

  // The first column of y, where only the first column of a and the first element of each w[e] are not zero.
  Numbers run_example(Grouping grouping, const Numbers& a, const Numbers& w) const {
    grouping.m = std::ssize(a), grouping.experts = std::ssize(w), grouping.expected_rows = 50;
    GroupedCall call(device, grouping);
    std::map<std::int64_t, double> of_a, of_w;
    for (std::int64_t i = 0; i < grouping.m; ++i) of_a[i * grouping.k] = a[i];
    for (std::int64_t i = 0; i < grouping.experts; ++i) of_w[i * grouping.n * grouping.k] = w[i];
    call.a.stored.write_only(of_a), call.w.stored.write_only(of_w);
    open()(call.args());
    const Numbers all = call.y.read();
    Numbers firsts;
    for (std::int64_t i = 0; i < grouping.m; ++i) firsts.push_back(all[i * grouping.n]);
    return firsts;
  }

  void check_reported_cases(Grouping grouping) const {
    grouping.offsets = {0, 2, 2, 3};
    EXPECT_THAT(run_example(grouping, {1, 2, 3, kNan}, {10, 20, 30}), ElementsAre(10, 20, 90, 7));
    grouping.offsets = {}, grouping.counts = {3, 1};
    EXPECT_THAT(run_example(grouping, Numbers(16, 1), {10, 20}),
                ElementsAre(10, 10, 10, 7, 7, 7, 7, 7, 20, 7, 7, 7, 7, 7, 7, 7));
  }
};

TEST_P(GroupedGemm, TakesOffsetsCountsBothOrNeither) {
  check({});
  check({.counts = {17, 0, 0, 130, 0, 1}, .has_bias = true});
  check({.offsets = {}, .counts = {50, 0, 1, 49, 17, 33}});
  check({.offsets = {}});
  check({.offsets = Indices(7, 100)});
}

TEST_P(GroupedGemm, TakesMoreGroupsThanABlockHasThreads) {
  std::mt19937_64 random(1);
  Indices offsets(601);
  for (std::int32_t& offset : offsets) offset = static_cast<std::int32_t>(random() % 8 * 41);
  std::ranges::sort(offsets);
  check({.experts = 600, .offsets = offsets, .n = 8, .k = 16});
}

TEST_P(GroupedGemm, GivesTheSameAnswerWhateverRowsAreExpected) {
  for (const std::int32_t rows : {1, 1000}) check({.expected_rows = rows});
}

TEST_P(GroupedGemm, GatesInBothLayouts) {
  check({.n = 272, .has_bias = true, .gating = kClampedPairs});
  check({.n = 272,
         .type = f16,
         .output = f32,
         .scaling = Scaling::kRows,
         .has_bias = true,
         .gating = {.activation = Activation::kGeluErf}});
}

TEST_P(GroupedGemm, IsRightInEightBitsWithEachKindOfScale) {
  for (const Scaling scaling : {Scaling::kTensor, Scaling::kRows})
    check({.type = fp8_on(device), .scaling = scaling, .has_bias = true});
  check({.counts = {17, 0, 1, 130, 0, 3}, .k = 400, .type = fp8_on(device), .scaling = Scaling::kBlocks});
  check({.n = 272, .k = 400, .type = fp8_on(device), .scaling = Scaling::kBlocks, .gating = kSwiGlu});
  check({.type = i8,
         .output = f16,
         .scaling = Scaling::kRows,
         .gating = {.activation = Activation::kRelu, .gate = Gate::kNone}});
}

TEST_P(GroupedGemm, LeavesRowsPastTheLastOffsetAndBeyondEachCount) { check_reported_cases({}); }

TEST_P(GroupedGemm, ClampsOffsetsAndCounts) {
  check({.offsets = {INT32_MIN, -1, 10, 200, 301, 5000, INT32_MAX}});
  check({.counts = {INT32_MAX, 5, -1, 212, INT32_MIN, 60}});
  check({.offsets = {}, .counts = {51, INT32_MAX, -1, INT32_MIN, 0, 1000}});
  // A falling pair is an empty group.
  check({.offsets = {200, 290, 100, 150, 0, 30, 30}});
}

// Groups then overlap, so only the guards can be checked.
TEST_P(GroupedGemm, StaysInBoundsWithAnyOffsetsAndCounts) {
  GroupedCall call(device, {.counts = Indices(6)});
  const Indices choices{INT32_MIN, -300, -1, 0, 0, 1, 150, 299, 300, 301, 1 << 20, INT32_MAX};
  const auto drawn = [&](std::size_t count) {
    Indices values(count);
    for (std::int32_t& value : values) value = choices[call.random() % choices.size()];
    return values;
  };
  for (int turn = 0; turn < 6; ++turn) {
    call.regroup(turn == 0 ? Indices{0, 300, 0, 300, 0, 300, 0} : drawn(7),
                 turn == 0 ? Indices(6, 300) : drawn(6));
    open()(call.args());
    EXPECT_THAT(call.y.read(), Each(Not(::testing::IsNan())));
  }
}

TEST_P(GroupedGemm, LetsANanSpoilOnlyItsRow) {
  GroupedCall call(device, {});
  open()(call.args());
  const Numbers clean = call.y.read();
  for (const std::int64_t row : {18, 20}) call.a.stored.fill_row(row, kNan);
  open()(call.args());
  const Numbers got = call.y.read();
  for (std::int64_t i = 0; i < call.y.size(); ++i) {
    const std::int64_t row = i / call.columns;
    ASSERT_TRUE(row == 18 || row == 20 ? std::isnan(got[i]) : got[i] == clean[i]) << row;
  }
}

TEST_P(GroupedGemm, IsReplayedWithOtherGroups) {
  GroupedCall call(device, {.counts = Indices(6)});
  const auto regroup = [&] {
    Indices offsets(7), counts(6);
    for (Indices* values : {&offsets, &counts}) {
      for (std::int32_t& value : *values) value = static_cast<std::int32_t>(call.random() % 300);
    }
    std::ranges::sort(offsets);
    call.regroup(offsets, counts);
  };
  replay_with_changes(open(), call.args(), device, regroup, [&] { call.expect_right(); });
}

TEST_P(GroupedGemm, TellsAUsersEpilogueTheGroupAndTheRow) {
  runtime.add_module(
      R"({"schema": 1, "name": "hooked", "extends": "grouped_gemm", "hooks": {"epilogue": "hook.cuh"},
          "args": [{"name": "terms", "in": "f32[M]"}]})",
      {{"hook.cuh", R"(
      __device__ auto epilogue(const Call& call, const auto& sums) {
        return usual_epilogue(call, sums).map([&](float y, Position at) {
          return y + call.terms[at.m] + static_cast<float>(at.batch) - 0.125f * static_cast<float>(at.n % 8);
        });
      })"}});
  GroupedCall call(device, {.has_bias = true});
  const Operand terms(device, f32, {call.p.m}, uniform_numbers(call.random, call.p.m, -2, 2));
  std::vector args = call.args();
  args.resize(open("hooked").position("terms"));
  args.emplace_back(terms);
  open("hooked")(args);
  call.expect_right([&](std::int64_t row, std::int64_t column) {
    return terms.values()[row] + (static_cast<double>((8 * call.group_of[row]) - (column % 8)) / 8);
  });
}

INSTANTIATE_TEST_SUITE_P(On, GroupedGemm,
                         ::testing::Values(Place{"cpu", "portable"}, Place{"cpu:wave64", "mfma"},
                                           Place{"cpu:sm_90a", "hopper"}, Place{"cpu:sm_90a", "mma"},
                                           Place{"cuda", "hopper"}, Place{"cuda", "mma"},
                                           Place{"cuda", "portable"}, Place{"hip", "mfma"},
                                           Place{"hip", "portable"}),
                         name_of);

// These are too large for the CPU.
class LargeGroupedGemm : public GroupedGemm {};

TEST_P(LargeGroupedGemm, IsRightWithMoreTilesThanMultiprocessors) {
  const Indices offsets{0, 700, 700, 1003, 1004, 1900, 2417, 2500, 3333};
  check({.m = 3400, .experts = 8, .offsets = offsets, .n = 1544, .k = 1040, .has_bias = true});
  check({.m = 3400,
         .experts = 8,
         .offsets = offsets,
         .n = 1552,
         .k = 272,
         .gating = kSwiGlu,
         .expected_rows = 16});
  check({.m = 3400,
         .experts = 8,
         .offsets = offsets,
         .n = 1536,
         .k = 1152,
         .type = fp8_on(device),
         .scaling = Scaling::kBlocks});
  check({.m = 4096,
         .experts = 4,
         .offsets = {},
         .counts = {1024, 3, 0, 517},
         .n = 2048,
         .k = 1152,
         .type = fp8_on(device),
         .scaling = Scaling::kBlocks,
         .gating = kSwiGlu,
         .expected_rows = 256});
}

INSTANTIATE_TEST_SUITE_P(On, LargeGroupedGemm,
                         ::testing::Values(Place{"cuda", "hopper"}, Place{"cuda", "mma"},
                                           Place{"cuda", "portable"}, Place{"hip", "mfma"},
                                           Place{"hip", "portable"}),
                         name_of);

// These leave the variant to Kiln.
class GroupedGemmCalls : public GroupedGemm {};

TEST_P(GroupedGemmCalls, TakeF32AndOddSizesAndStrides) {
  check({.n = 37, .k = 41, .type = f32, .output = f32, .has_bias = true, .gap = 1});
  check({.n = 38, .k = 141, .gating = kSwiGlu, .gap = 3});
  check_reported_cases({.n = 1, .k = 1, .gap = 0});
}

TEST_P(GroupedGemmCalls, TakeEightBitWeightsWithSixteenBitRows) {
  check({.weights = fp8_on(device), .scaling = Scaling::kBlocks});
}

TEST_P(GroupedGemmCalls, TakeSizesOfZero) {
  check({.m = 0, .offsets = Indices(7), .expected_rows = 50});
  check({.experts = 0, .offsets = {0}, .expected_rows = 50});
  check({.k = 0, .has_bias = true});
}

TEST_P(GroupedGemmCalls, NameWhatDoesNotFit) {
  const GroupedCall call(device, {});
  const auto refusal = [&](const GroupedGemmOptions& options) {
    return error_of([&] { grouped_gemm(runtime, call.a.stored, call.w.stored, call.y, options); });
  };
  const Operand six(device, i32, {6}), seven(device, i32, {7}), blocks(device, f32, {300, 2});
  EXPECT_THAT(refusal({.offsets = &six}), mentions("offsets"));
  EXPECT_THAT(refusal({.counts = &seven}), mentions("counts"));
  EXPECT_THAT(refusal({.limit = 7}), mentions("limit"));
  EXPECT_THAT(refusal({.a_block_scales = &blocks}), mentions("a_block_scales"));
  EXPECT_THAT(refusal({.expected_rows = -1}), mentions("expected_rows"));
  const GroupedCall uneven(device, {.m = 301, .offsets = {}});
  EXPECT_THAT(error_of([&] { open()(uneven.args()); }), mentions("offsets", "M = 301"));
  EXPECT_EQ(open().query(call.args()).workspace_bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(On, GroupedGemmCalls,
                         ::testing::Values(Place{"cpu"}, Place{"cpu:sm_90a"}, Place{"cuda"}, Place{"hip"}),
                         name_of);

using GenericGroupedGemm = GroupedGemm;

TEST_P(GenericGroupedGemm, IsRightAtAnySizes) {
  std::mt19937_64 random(5);
  for (const int step : {8, 8, 1})
    check({.n = odd_size(random, 200, step), .k = odd_size(random, 400, step), .has_bias = true});
  check({.n = 272, .k = 400, .type = fp8_on(device), .scaling = Scaling::kBlocks, .gating = kSwiGlu});
}

TEST_P(GenericGroupedGemm, GathersRowsForAnyNumberOfSlotsWithPlainOrPackedWeights) {
  constexpr std::int64_t kTokens = 14, kExperts = 2, kColumns = 72, kTerms = 200;
  std::mt19937_64 random(6);
  const Operand a(device, bf16, {kTokens, kTerms}, uniform_numbers(random, kTokens * kTerms, -2, 2));
  const Quantized packed(runtime, device, {kExperts, kColumns, kTerms}, kMxfp4);
  const Operand plain(device, bf16, {kExperts, kColumns, kTerms}, packed.dense());
  for (const auto& [slots, is_packed] : {std::pair{3, false}, {5, true}}) {
    const std::int64_t rows = kTokens * slots;
    Numbers order(rows);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    const Operand entries(device, i32, {rows}, order), y(device, bf16, {rows, kColumns});
    const Op op = open(is_packed ? "grouped_gemm_w4" : "grouped_gemm");
    std::vector<Arg> args(op.position("slots") + 1);
    const auto set = [&](const char* name, Arg value) { args[op.position(name)] = value; };
    const PackedW4 w = packed.packed();
    set("a", a), set("y", y), set("routed", op.choice("routed", "gather")), set("entries", entries),
        set("slots", slots);
    if (is_packed)
      set("packed", w.codes), set("packed_scales", w.scales), set("kind", op.choice("kind", "mxfp4"));
    else
      set("w", plain);
    op(args);
    const Numbers got = y.read();
    for (std::int64_t i = 0; i < y.size(); ++i) {
      const std::int64_t row = i / kColumns, expert = row / (rows / kExperts);
      const auto [value, slack] = dot_product(
          row_in(a.values(), std::llround(order[row]) / slots, kTerms),
          row_in(plain.values(), (expert * kColumns) + (i % kColumns), kTerms), share_lost(bf16, kTerms));
      ASSERT_NEAR(got[i], value, slack + (precision_of(bf16) * std::abs(value)))
          << slots << " slots, at " << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, GenericGroupedGemm, generic_places(/*with_hopper=*/true), name_of);

}  // namespace
}  // namespace kiln::test
