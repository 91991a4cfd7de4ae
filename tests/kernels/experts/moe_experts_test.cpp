// moe_experts calls other modules, so it is tested on each kind of device, and on both of its paths.
#include "tests/kernels/experts/layer.hpp"

namespace kiln::test {
namespace {

class MoeExperts : public OnLayers {};

TEST_P(MoeExperts, IsRightOnEachSideOfTheFewTokensLimit) {
  for (const std::int64_t tokens : {0, 1, 4, 5, 37}) check({.tokens = tokens});
}

TEST_P(MoeExperts, IsRightWithGroupsOfSeveralTiles) { check({.tokens = 200, .experts = 3}); }

TEST_P(MoeExperts, AddsBiasesAndAResidualWithTheWeightOnEitherSide) {
  check_both_paths({.has_biases = true, .residual = ResidualPlace::kApart});
  check_both_paths({.type = f16,
                    .gating = kClampedPairs,
                    .has_biases = true,
                    .weight_on = WeightOn::kInput,
                    .residual = ResidualPlace::kInPlace});
}

TEST_P(MoeExperts, IsRightInEightBitsByRow) {
  check_both_paths({.scaling = Scaling::kRows, .has_biases = true, .weight_on = WeightOn::kInput});
}

TEST_P(MoeExperts, IsRightInEightBitsByBlock) {
  check_both_paths({.scaling = Scaling::kBlocks});
  check_ids_that_name_no_expert({.scaling = Scaling::kBlocks});
  check_that_a_nan_spoils_only_its_token({.scaling = Scaling::kBlocks});
}

// Beside the type's largest number, 16.5 is rounded to 16. One output shows that in x, and one in h.
TEST_P(MoeExperts, QuantisesBothXAndH) {
  const double largest = fp8_on(device).code == KILN_F8_E4M3 ? 448 : 240;
  for (const auto& [tokens, scaling] :
       {std::pair{3, Scaling::kRows}, {37, Scaling::kRows}, {3, Scaling::kBlocks}, {37, Scaling::kBlocks}}) {
    LayerCall call(runtime, device,
                   {.tokens = tokens, .scaling = scaling, .gating = {.activation = Activation::kRelu}});
    const std::int64_t h = call.p.hidden, i = call.p.inner;
    call.x.write_only({{0, largest}, {1, 16.5}, {2, 16}, {3, 0.5}, {4, 1}});
    call.ids.write(Numbers(call.ids.size(), -1));
    call.ids.fill_row(0, 0), call.weights.write_only({{0, 1}});
    // The gates are x0, x1 - x2 and x2 + x3, and their up values are all x4.
    call.gate_up.plain->stored.write_only({{0, 1},
                                           {h + 1, 1},
                                           {h + 2, -1},
                                           {(2 * h) + 2, 1},
                                           {(2 * h) + 3, 1},
                                           {(i * h) + 4, 1},
                                           {((i + 1) * h) + 4, 1},
                                           {((i + 2) * h) + 4, 1}});
    call.down.plain->stored.write_only({{0, 1}, {i + 1, 1}, {(2 * i) + 2, 1}});
    call.gate_up.plain->scales->fill(1), call.down.plain->scales->fill(1);
    const Numbers got = call.run();
    EXPECT_THAT(Numbers(got.begin(), got.begin() + 3), ElementsAre(largest, 0, 16))
        << tokens << " tokens, scaling " << static_cast<int>(scaling);
  }
}

TEST_P(MoeExperts, SkipsSlotsWhoseIdsNameNoExpert) {
  check_ids_that_name_no_expert({});
  check_ids_that_name_no_expert({.has_biases = true, .residual = ResidualPlace::kApart});
}

TEST_P(MoeExperts, LeavesTokensThatAreNotLive) {
  for (const std::int32_t live : {INT32_MIN, 0, 2, INT32_MAX}) check_both_paths({.live_tokens = live});
}

TEST_P(MoeExperts, LetsANanSpoilOnlyItsToken) { check_that_a_nan_spoils_only_its_token({}); }

TEST_P(MoeExperts, IsReplayedWithOtherRouting) { check_replays({}); }

// A case from a bug report. Each expert gives relu(x) * x in its first column, times its factor.
struct ReportedCase {
  double x;
  Numbers ids;
  Numbers weights;
  Numbers factors{1, 1};
  Numbers down_biases{};
  Indices expert_map{};
  WeightOn weight_on = WeightOn::kOutput;
};

class MoeExpertsReports : public OnLayers {
 protected:
  // With sizes of 1, and padded with zeros for the fast variants, on both paths.
  void expect_answer(const ReportedCase& given, double answer) const {
    for (Layer layer : {Layer{.hidden = 1, .inner = 1, .gap = 0}, Layer{}}) {
      if (layer.hidden == 1 && !on_gpu() && GetParam().device != "cpu") continue;
      layer.slots = std::ssize(given.ids), layer.experts = std::ssize(given.factors);
      layer.gating.activation = Activation::kRelu, layer.has_biases = !given.down_biases.empty();
      layer.expert_map = given.expert_map, layer.weight_on = given.weight_on;
      for (const std::int64_t tokens : kFewAndMany) {
        layer.tokens = tokens;
        LayerCall call(runtime, device, layer);
        set_up(call, given);
        Numbers wanted(call.y.size());
        for (std::int64_t token = 0; token < tokens; ++token) wanted[token * layer.hidden] = answer;
        EXPECT_TRUE(are_near(call.run(), wanted, 0)) << tokens << " tokens of " << layer.hidden;
      }
    }
  }

  static void set_up(LayerCall& call, const ReportedCase& given) {
    const std::int64_t hidden = call.p.hidden, matrix = hidden * call.p.inner;
    std::map<std::int64_t, double> x, gate_up, down, biases;
    Numbers ids, weights;
    for (std::int64_t token = 0; token < call.p.tokens; ++token) {
      x[token * hidden] = given.x;
      ids.insert(ids.end(), given.ids.begin(), given.ids.end());
      weights.insert(weights.end(), given.weights.begin(), given.weights.end());
    }
    for (std::int64_t expert = 0; expert < call.p.experts; ++expert) {
      gate_up[2 * expert * matrix] = gate_up[((2 * expert) + 1) * matrix] = 1;
      down[expert * matrix] = given.factors[expert];
      if (call.down.bias) biases[expert * hidden] = given.down_biases[expert];
    }
    call.x.write_only(x), call.ids.write(ids), call.weights.write(weights);
    call.gate_up.plain->stored.write_only(gate_up), call.down.plain->stored.write_only(down);
    if (call.down.bias) call.gate_up.bias->fill(0), call.down.bias->write_only(biases);
  }
};

TEST_P(MoeExpertsReports, AnIdOfMinusOneIsNoIndex) {
  expect_answer({.x = 2, .ids = {-1, 1}, .weights = {0.5, 0.5}, .factors = {1}, .expert_map = {-1, 0}}, 2);
  expect_answer({.x = 2, .ids = {0, -1}, .weights = {0.5, 0.5}, .factors = {1}, .expert_map = {-1, 0}}, 0);
}

TEST_P(MoeExpertsReports, TheWeightMultipliesTheBias) {
  expect_answer({.x = 0, .ids = {0, 1}, .weights = {0.75, 0.25}, .down_biases = {4, 8}}, 5);
}

TEST_P(MoeExpertsReports, TheWeightIsAppliedOnce) {
  expect_answer({.x = 2, .ids = {0}, .weights = {0.5}, .weight_on = WeightOn::kInput}, 1);
  expect_answer({.x = 2, .ids = {0}, .weights = {0.5}}, 2);
}

TEST_P(MoeExpertsReports, SlotsAreAddedInF32AndRoundedOnce) {
  for (const Numbers& ids : {Numbers{0, 1, 2}, {1, 0, 2}, {2, 1, 0}, {0, 1, 1}})
    expect_answer({.x = 1, .ids = ids, .weights = {1, 1, 1}, .factors = {256, 1, 1}}, 258);
}

// In f32, 2^24 + 1 is 2^24, so the order shows.
TEST_P(MoeExpertsReports, SlotsAreAddedInTheirOrder) {
  expect_answer({.x = 1, .ids = {0, 1, 2}, .weights = {1, 1, 1}, .factors = {0x1p24, 1, -0x1p24}}, 0);
  expect_answer({.x = 1, .ids = {0, 2, 1}, .weights = {1, 1, 1}, .factors = {0x1p24, 1, -0x1p24}}, 1);
}

INSTANTIATE_TEST_SUITE_P(On, MoeExperts, every_kind_of_device(), name_of);
INSTANTIATE_TEST_SUITE_P(On, MoeExpertsReports,
                         ::testing::Values(Place{"cpu"}, Place{"cpu:sm_90a"}, Place{"cuda"}, Place{"hip"}),
                         name_of);

// These are too large for the CPU.
class LargeMoeExperts : public OnLayers {};

TEST_P(LargeMoeExperts, IsRightAtAModelsSizes) {
  for (const std::int64_t tokens : {1, 40, 1500}) {
    for (const Scaling scaling : {Scaling::kNone, Scaling::kBlocks})
      check({.tokens = tokens, .slots = 8, .experts = 16, .hidden = 1024, .inner = 384, .scaling = scaling});
  }
}

// The slots' outputs have more than 2^31 elements. A stride of 0 makes all tokens alike.
TEST_P(LargeMoeExperts, OffsetsHave64Bits) {
  constexpr std::int64_t kTokens = 40'000, kHidden = 7168;
  LayerCall one(runtime, device, {.tokens = 1, .slots = 8, .experts = 8, .hidden = kHidden, .inner = 16});
  one.ids.write({0, 1, 2, 3, 4, 5, 6, 7});
  const auto repeated = [&](const Tensor& row) {
    return Tensor(row.data(), device, row.dtype(), {kTokens, row.shape()[1]}, {0, 1});
  };
  const Tensor x = repeated(one.x), ids = repeated(one.ids), weights = repeated(one.weights);
  const Buffer y = poisoned(bf16, {kTokens, kHidden});
  const std::size_t bytes = moe_experts_workspace_bytes(runtime, {x, ids, weights}, one.plain_weights(), y);
  const Buffer workspace(device, u8, {static_cast<std::int64_t>(bytes)});
  moe_experts(runtime, {x, ids, weights}, one.plain_weights(), y, {.workspace = workspace.as_workspace()});
  const std::string all = bytes_of(y);
  const std::string_view first(all.data(), 2 * kHidden);
  for (std::int64_t token = 1; token < kTokens; ++token)
    ASSERT_EQ(all.compare(token * first.size(), first.size(), first), 0) << token;
  ASSERT_EQ(kiln_device_copy(device, one.y.data(), first.data(), first.size(), nullptr), KILN_OK);
  one.expect_right();
}

INSTANTIATE_TEST_SUITE_P(On, LargeMoeExperts, ::testing::Values(Place{"cuda"}, Place{"hip"}), name_of);

class MoeExpertsCalls : public OnLayers {};

TEST_P(MoeExpertsCalls, TakeF32WithNoGateAndOddSizes) {
  check_both_paths({.hidden = 37,
                    .inner = 21,
                    .type = f32,
                    .gating = {.activation = Activation::kGelu, .gate = Gate::kNone},
                    .has_biases = true,
                    .gap = 3});
}

TEST_P(MoeExpertsCalls, TakeHundredsOfExpertsAndManySlots) {
  check_both_paths({.slots = 17, .experts = 513, .hidden = 16, .inner = 16});
}

TEST_P(MoeExpertsCalls, NameWhatDoesNotFit) {
  const LayerCall call(runtime, device, {}), narrow(runtime, device, {.scaling = Scaling::kBlocks});
  const Buffer workspace(device, u8, {1 << 24});
  const auto refusal = [&](const ExpertWeights& experts, const Tensor& y, MoeExpertsOptions options = {}) {
    options.workspace = workspace.as_workspace();
    return error_of([&] { moe_experts(runtime, call.inputs(), experts, y, options); });
  };
  const ExpertWeights usual = call.plain_weights(), blocks = narrow.plain_weights();
  const Operand other(device, bf16, {5, 208, 136}), bias(device, bf16, {5, 144});
  EXPECT_THAT(error_of([&] { moe_experts(runtime, call.inputs(), usual, call.y, {}); }),
              mentions("workspace"));
  EXPECT_THAT(refusal(usual, call.x), mentions("'x'", "'y'"));
  EXPECT_THAT(refusal({usual.gate_up, other}, call.y),
              ::testing::AnyOf(mentions("w_gate_up"), mentions("w_down")));
  EXPECT_THAT(refusal(usual, call.y, {.gate_up_bias = &bias}), mentions("gate_up_bias"));
  EXPECT_THAT(
      refusal({usual.gate_up, usual.down, blocks.gate_up_block_scales, blocks.down_block_scales}, call.y),
      mentions("block_scales"));
  EXPECT_THAT(refusal({blocks.gate_up, blocks.down, blocks.gate_up_block_scales}, call.y),
              mentions("block_scales"));
  EXPECT_THAT(refusal(blocks, call.y, {.gate = Gate::kInterleaved}), mentions("block_scales"));
}

INSTANTIATE_TEST_SUITE_P(On, MoeExpertsCalls,
                         ::testing::Values(Place{"cpu"}, Place{"cpu:sm_90a"}, Place{"cuda"}, Place{"hip"}),
                         name_of);

using GenericMoeExperts = OnLayers;

TEST_P(GenericMoeExperts, IsRightAtAnySizes) {
  check_both_paths({.has_biases = true, .residual = ResidualPlace::kApart});
  check_both_paths({.scaling = Scaling::kBlocks});
  check_both_paths({.packed = kMxfp4, .gating = kClampedPairs, .has_biases = true});
  std::mt19937_64 random(7);
  for (const int tokens : {1, 4, 5}) {
    check({.tokens = tokens,
           .slots = odd_size(random, 24),
           .hidden = odd_size(random, 1300),
           .inner = odd_size(random, 700),
           .gap = 1});
  }
  check({.tokens = 1, .slots = 11, .hidden = 1096, .inner = 72, .packed = kMxfp4, .gating = kClampedPairs});
}

INSTANTIATE_TEST_SUITE_P(On, GenericMoeExperts, generic_places(), name_of);

}  // namespace
}  // namespace kiln::test
