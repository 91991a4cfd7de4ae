// moe_experts_w4, on each kind of device and on both of its paths.
#include "tests/kernels/experts/layer.hpp"

namespace kiln::test {
namespace {

class MoeExpertsW4 : public OnLayers {};

// These are gpt-oss's settings, with a limit that these inputs reach.
Layer mxfp4_layer() { return {.packed = kMxfp4, .gating = kClampedPairs, .has_biases = true}; }

TEST_P(MoeExpertsW4, IsRightWithIntegerWeights) {
  check_both_paths({.type = f16,
                    .packed = Quantization{W4Format::kAwq, 64},
                    .weight_on = WeightOn::kInput,
                    .residual = ResidualPlace::kInPlace});
}

TEST_P(MoeExpertsW4, IsRightWithMxfp4) { check_both_paths(mxfp4_layer()); }

TEST_P(MoeExpertsW4, IsRightWithNvfp4AndItsTensorScales) {
  check_both_paths({.scaling = Scaling::kRows, .packed = kNvfp4});
}

// The first column's gate is 0.5 and its up value 2. With the gate's scale for both, h would be 0.25.
TEST_P(MoeExpertsW4, GivesGateAndUpTheirOwnTensorScales) {
  constexpr std::uint8_t kOne = 2;
  for (const std::int64_t tokens : kFewAndMany) {
    LayerCall call(runtime, device,
                   {.tokens = tokens,
                    .scaling = Scaling::kRows,
                    .packed = kNvfp4,
                    .gating = {.activation = Activation::kRelu}});
    for (Quantized* matrix : {&*call.gate_up.packed, &*call.down.packed}) {
      std::ranges::fill(matrix->codes, 0), std::ranges::fill(matrix->scales, 1);
      for (std::int64_t row = 0; row < matrix->experts * matrix->n; ++row)
        matrix->codes[row * matrix->k] = kOne;
      matrix->store_and_pack();
    }
    Numbers scales(call.gate_up.tensor_scales->size());
    for (std::int64_t i = 0; i < std::ssize(scales); ++i) scales[i] = i / call.p.inner % 2 == 0 ? 0.5 : 2;
    call.gate_up.tensor_scales->write(scales), call.down.tensor_scales->fill(1);
    call.x.fill(1), call.weights.fill(1);
    EXPECT_THAT(call.run(), Each(call.p.slots)) << tokens;
  }
}

TEST_P(MoeExpertsW4, SkipsSlotsWhoseIdsNameNoExpert) { check_ids_that_name_no_expert(mxfp4_layer()); }

TEST_P(MoeExpertsW4, LetsANanSpoilOnlyItsToken) { check_that_a_nan_spoils_only_its_token(mxfp4_layer()); }

TEST_P(MoeExpertsW4, IsReplayedWithOtherRouting) { check_replays(mxfp4_layer()); }

INSTANTIATE_TEST_SUITE_P(On, MoeExpertsW4, every_kind_of_device(), name_of);

// These are too large for the CPU.
class LargeMoeExpertsW4 : public OnLayers {};

TEST_P(LargeMoeExpertsW4, IsRightAtAModelsSizes) {
  for (const std::int64_t tokens : {1, 40, 1500}) {
    Layer layer = mxfp4_layer();
    layer.tokens = tokens, layer.slots = 4, layer.experts = 8, layer.hidden = layer.inner = 960;
    check(layer);
  }
  check({.tokens = 300,
         .slots = 4,
         .experts = 8,
         .hidden = 1024,
         .inner = 384,
         .packed = Quantization{W4Format::kGptq, 128}});
}

INSTANTIATE_TEST_SUITE_P(On, LargeMoeExpertsW4, ::testing::Values(Place{"cuda"}, Place{"hip"}), name_of);

class MoeExpertsW4Calls : public OnLayers {};

TEST_P(MoeExpertsW4Calls, TakeOneGroupARowWithNoZerosAndNoGate) {
  Quantization by_row = kSymmetric;
  by_row.group_size = 0;
  check_both_paths({.hidden = 72, .inner = 24, .packed = by_row, .gating = {.gate = Gate::kNone}, .gap = 3});
}

TEST_P(MoeExpertsW4Calls, NameWhatDoesNotFit) {
  const LayerCall call(runtime, device, {.packed = Quantization{}}),
      halves(runtime, device, {.type = f16, .packed = kMxfp4});
  const std::size_t bytes =
      moe_experts_w4_workspace_bytes(runtime, call.inputs(), call.packed_weights(), call.y);
  const Buffer workspace(device, u8, {static_cast<std::int64_t>(bytes)});
  const auto refusal = [&](const LayerCall& of, const std::function<void(ExpertWeightsW4&)>& change) {
    ExpertWeightsW4 experts = of.packed_weights();
    change(experts);
    return error_of([&] {
      moe_experts_w4(runtime, of.inputs(), experts, of.y, {.workspace = workspace.as_workspace()});
    });
  };
  EXPECT_THAT(refusal(call, [](auto& experts) { experts.group_size = 48; }), mentions("group_size"));
  EXPECT_THAT(refusal(call, [](auto& experts) { experts.group_size = 128; }), mentions("packed_scales"));
  EXPECT_THAT(refusal(call, [](auto& experts) { experts.intermediate = 256; }), mentions("packed"));
  EXPECT_THAT(refusal(call, [](auto& experts) { experts.intermediate = 140; }), mentions("% 8"));
  EXPECT_THAT(refusal(halves, [](auto&) {}), mentions("mxfp4", "bf16"));
}

INSTANTIATE_TEST_SUITE_P(On, MoeExpertsW4Calls,
                         ::testing::Values(Place{"cpu"}, Place{"cpu:sm_90a"}, Place{"cuda"}, Place{"hip"}),
                         name_of);

}  // namespace
}  // namespace kiln::test
