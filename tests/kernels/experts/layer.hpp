// Runs moe_experts or moe_experts_w4 on random inputs, and holds it to a reference in f64.
#pragma once

#include "tests/kernels/experts/quantized.hpp"

namespace kiln::test {

// Up to four tokens take a path of their own, so most tests run both of these.
constexpr std::array<std::int64_t, 2> kFewAndMany{2, 37};

// The sizes are compiled in, so most tests keep them. Neither is a multiple of 64, and each spans two blocks
// of scales.
struct Layer {
  std::int64_t tokens = 37;
  std::int64_t slots = 3;
  std::int64_t experts = 5;
  std::int64_t hidden = 208;
  std::int64_t inner = 144;
  DType type = bf16;
  Scaling scaling = Scaling::kNone;      // with any, weights that are not packed are 8-bit floats
  std::optional<Quantization> packed{};  // with it, the module is moe_experts_w4
  Gating gating = kSwiGlu;
  bool has_biases = false;
  WeightOn weight_on = WeightOn::kOutput;
  Indices expert_map{};
  ResidualPlace residual = ResidualPlace::kNone;
  std::optional<std::int32_t> live_tokens{};
  std::int64_t gap = 8;  // after each row of x, ids, weights, y and residual
};

// One of the layer's two stacks of matrices.
struct Projection {
  Projection(const Runtime& runtime, Device device, const Layer& layer, const Dims& shape, bool has_halves,
             std::mt19937_64& random);

  // Expert e's matrix times a row, with each sum scaled by the factor before its bias is added.
  Numbers apply(std::int64_t expert, const Numbers& row, double factor = 1) const;

  std::int64_t rows;
  std::unique_ptr<ScaledOperand> plain;
  std::unique_ptr<Quantized> packed;
  std::unique_ptr<Operand> tensor_scales, bias;
  const Tensor* row_scales = nullptr;
  const Tensor* block_scales = nullptr;
  Numbers dense;
};

struct LayerCall {
  // What y holds before a call, unless it is the residual.
  static constexpr double kUntouched = 7;

  LayerCall(const Runtime& runtime, Device device, Layer layer);

  // Draws ids and weights. Half of the slots go to two experts, and ids may repeat.
  void reroute();

  ExpertInputs inputs() const { return {x, ids, weights}; }
  ExpertWeights plain_weights() const;
  ExpertWeightsW4 packed_weights() const;
  MoeExpertsOptions options() const;
  std::vector<Arg> args() const;

  // Resets y, makes the call with a workspace of NaN, and reads y.
  Numbers run();

  // The token's weighted sum, without the residual.
  Numbers expected(std::int64_t token) const;

  // Checks every token, or a sample if there are many.
  void expect_right() const;

  Layer p;
  Op op;
  std::mt19937_64 random{1};
  Operand x, ids, weights, y, residual;
  Projection gate_up, down;
  std::unique_ptr<Operand> expert_map, live_tokens;
};

class OnLayers : public OnDevice {
 protected:
  // It also checks that a second call gives the same bits.
  void check(const Layer& layer) const;
  void check_both_paths(Layer layer) const;

  // These hold for weights of any kind.
  void check_ids_that_name_no_expert(Layer layer) const;
  void check_that_a_nan_spoils_only_its_token(Layer layer) const;
  void check_replays(Layer layer) const;
};

inline auto every_kind_of_device() {
  return ::testing::Values(Place{"cpu"}, Place{"cpu:wave64"}, Place{"cpu:sm_90a"}, Place{"cuda"},
                           Place{"hip"});
}

}  // namespace kiln::test
