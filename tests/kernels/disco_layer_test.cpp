// The DISCO layer and its transpose, in both directions.
#include "tests/kernels/disco_fixture.hpp"
#include "tests/support/disco_golden.hpp"

namespace kiln::test {
namespace {

using Named = std::map<std::string, Numbers>;

struct Sizes {
  std::int64_t batch, inputs, outputs, groups;
  bool transposed = false;
  bool has_f32_parameters = false;
};

// Straight from the definitions.
class LayerReference {
 public:
  LayerReference(const kiln_disco_psi& psi, const Sizes& sizes)
      : psi_(psi), sizes_(sizes), points_(std::int64_t{psi.nlat_out} * psi.nlon_out) {}

  Named results(const Named& given) const {
    const bool transposed = sizes_.transposed;
    const Numbers& plain = given.at(transposed ? "layer_in" : "grad_layer_out");
    const Numbers& weight = given.at("weight");
    const Numbers spread = contracted(psi_, given.at(transposed ? "grad_layer_out" : "layer_in"));
    Numbers mixed(plain.size()), spread_out(spread.size()), grad_weight(weight.size());
    for_each_term([&](std::size_t in_plain, std::size_t in_spread, std::size_t in_weight) {
      mixed[in_plain] += weight[in_weight] * spread[in_spread];
      spread_out[in_spread] += weight[in_weight] * plain[in_plain];
      grad_weight[in_weight] += plain[in_plain] * spread[in_spread];
    });
    const Numbers fine = contracted_by_adjoint(psi_, spread_out);
    Numbers output = transposed ? fine : mixed, grad_bias(sizes_.outputs);
    for (std::size_t i = 0; i < output.size(); ++i) {
      const std::size_t channel = i * sizes_.batch * sizes_.outputs / output.size() % sizes_.outputs;
      output[i] += given.at("bias")[channel];
      grad_bias[channel] += given.at("grad_layer_out")[i];
    }
    return {{"layer_out", output},
            {"grad_layer_in", transposed ? mixed : fine},
            {"grad_weight", grad_weight},
            {"grad_bias", grad_bias}};
  }

 private:
  template <class Visit>
  void for_each_term(const Visit& visit) const {
    const std::int64_t functions = psi_.kernel_size, inputs_a_group = sizes_.inputs / sizes_.groups;
    for (std::int64_t weight = 0; weight < sizes_.outputs * inputs_a_group * functions; ++weight) {
      const std::int64_t output = weight / functions / inputs_a_group;
      const std::int64_t input = (output / (sizes_.outputs / sizes_.groups) * inputs_a_group) +
                                 (weight / functions % inputs_a_group);
      for (std::int64_t item = 0; item < sizes_.batch; ++item) {
        std::int64_t plain = (item * sizes_.outputs) + output, fine = (item * sizes_.inputs) + input;
        if (sizes_.transposed) std::swap(plain, fine);
        for (std::int64_t point = 0; point < points_; ++point)
          visit((plain * points_) + point, (((fine * functions) + (weight % functions)) * points_) + point,
                weight);
      }
    }
  }

  const kiln_disco_psi& psi_;
  Sizes sizes_;
  std::int64_t points_;
};

class DiscoLayers : public DiscoFixture {
 protected:
  static std::map<std::string, Shape> shapes_for(const kiln_disco_psi& psi, const Sizes& sizes) {
    const auto field = [&](std::int64_t channels, bool is_fine) {
      return Shape{sizes.batch, channels, is_fine ? psi.nlat_in : psi.nlat_out,
                   is_fine ? psi.nlon_in : psi.nlon_out};
    };
    return {{"layer_in", field(sizes.inputs, !sizes.transposed)},
            {"grad_layer_out", field(sizes.outputs, sizes.transposed)},
            {"weight", {sizes.outputs, sizes.inputs / sizes.groups, psi.kernel_size}},
            {"bias", {sizes.outputs}}};
  }

  // The workspace starts poisoned, and has a guard after it.
  template <class Run>
  void with_workspace(std::size_t bytes, const Run& run) {
    const Buffer memory = poisoned(u8, {static_cast<std::int64_t>(bytes) + 256});
    run(memory.as_workspace().first(bytes));
    EXPECT_EQ(bytes_of(memory).substr(bytes), std::string(256, '\xff'));
  }

  Named run(const kiln_disco_psi& psi, const Sizes& sizes, DType dtype, const Named& given,
            std::size_t piece_bytes = 0) {
    const DiscoPlan plan = plan_for(psi, dtype, piece_bytes);
    const std::map<std::string, std::string> results_like{{"layer_in", "grad_layer_in"},
                                                          {"grad_layer_out", "layer_out"},
                                                          {"weight", "grad_weight"},
                                                          {"bias", "grad_bias"}};
    std::map<std::string, Field> fields;
    for (const auto& [name, shape] : shapes_for(psi, sizes)) {
      const int packed = shape.size() == 4 ? 2 : 1;
      const DType own = sizes.has_f32_parameters && shape.size() < 4 ? f32 : dtype;
      fields.try_emplace(name, device, own, shape, given.at(name), Gaps{8, 8}, packed);
      fields.try_emplace(results_like.at(name), device, own, shape, Numbers(), Gaps{16, 0}, packed);
    }
    const auto tensor = [&](const char* name) { return &fields.at(name).tensor(); };
    const DiscoLayer layer{plan, *tensor("layer_in"), *tensor("weight"), tensor("bias"), sizes.transposed};
    const DiscoGradients gradients{*tensor("grad_layer_out"), tensor("grad_layer_in"), tensor("grad_weight"),
                                   tensor("grad_bias")};
    with_workspace(disco_workspace_bytes(layer, *tensor("layer_out")),
                   [&](auto memory) { disco_layer(layer, *tensor("layer_out"), memory); });
    const std::vector<DiscoGradients> apart{
        {gradients.grad_output, gradients.grad_input},
        {gradients.grad_output, nullptr, gradients.grad_weight, gradients.grad_bias}};
    for (const DiscoGradients& wanted : asks_apart ? apart : std::vector{gradients})
      with_workspace(disco_workspace_bytes(layer, gradients),
                     [&](auto memory) { disco_layer_backward(layer, wanted, memory); });
    Named results;
    for (const auto& [input, name] : results_like) results[name] = fields.at(name).read();
    return results;
  }

  void check(const kiln_disco_psi& psi, const Sizes& sizes, DType dtype, std::size_t piece_bytes = 0) {
    Named given;
    for (const auto& [name, shape] : shapes_for(psi, sizes)) given[name] = numbers_for(shape);
    const Named got = run(psi, sizes, dtype, given, piece_bytes);
    for (const auto& [name, wanted] : LayerReference(psi, sizes).results(given)) {
      SCOPED_TRACE(fmt::format("{} of {} to {} channels, transposed {}, in pieces of {}", name, sizes.inputs,
                               sizes.outputs, sizes.transposed, piece_bytes));
      expect_close(got.at(name), wanted, dtype);
    }
  }

  bool asks_apart = false;
};

TEST_P(DiscoLayers, GiveTorchHarmonicsResults) {
  KILN_NEEDS_REFERENCE_DATA();
  for (const fs::path& path : golden_files("disco")) {
    const DiscoGolden golden(path);
    if (on_hopper() && golden.integer("nlon_out") % 8 != 0) continue;
    Named given;
    for (const char* name : {"layer_in", "grad_layer_out", "weight", "bias"})
      given[name] = golden.floats(name);
    const Sizes sizes{golden.integer("batch"), golden.integer("in_channels"), golden.integer("out_channels"),
                      golden.integer("groups"), golden.filter().transposed};
    for (const auto& [name, values] : run(DiscoPsi(golden.filter()), sizes, types().front(), given)) {
      SCOPED_TRACE(path.string() + ' ' + name);
      expect_close(values, golden.floats(name), types().front());
    }
  }
}

TEST_P(DiscoLayers, AreRightInPiecesOfAnySize) {
  const DiscoPsi psi({{11, 48}, {19, 24}, "zernike", {2}, "nodal", 0.4});
  const DType dtype = types().front();
  const std::size_t channel_bytes = std::size_t{3} * 19 * 24 * dtype.bits / 8;
  // Single channels; parts of groups; whole groups and items.
  for (const std::size_t channels : {0, 4, 13}) {
    check(psi, {2, 9, 6, 3}, dtype, (channels * channel_bytes) + 1);
    check(psi, {2, 6, 9, 3, true}, dtype, (channels * channel_bytes) + 1);
  }
}

TEST_P(DiscoLayers, AreRightOverSeveralTilesOfChannels) {
  const DiscoPsi psi({{4, 48}, {on_gpu() ? 35 : 3, 24}, "zernike", {2}, "nodal", 0.9});
  for (const DType dtype : types()) check(psi, {1, 91, 133, 1}, dtype);
}

TEST_P(DiscoLayers, AreRightWhereTheySpreadTheOtherSide) {
  // Its two grids differ, and its functions are not symmetric, so psi is not its own mirror image.
  const DiscoPsi psi({{11, 24}, {11, 24, "legendre-gauss"}, "zernike", {2}, "nodal", 0.5});
  for (const std::size_t piece_bytes : {0, 1}) {
    check(psi, {2, 40, 4, 2}, types().front(), piece_bytes);
    check(psi, {2, 4, 40, 2, true}, types().front(), piece_bytes);
    // Here only the backward call does.
    check(psi, {2, 6, 6, 2}, types().front(), piece_bytes);
  }
}

TEST_P(DiscoLayers, GiveEitherGradientInTheWorkspaceForBoth) {
  asks_apart = true;
  const DiscoPsi psi({{19, 24}, {19, 24}, "zernike", {2}});
  for (const bool transposed : {false, true}) check(psi, {9, 2, 2, 1, transposed}, types().front(), 1);
}

TEST_P(DiscoLayers, SpreadTheSideWithFarFewerChannels) {
  const DType dtype = types().front();
  const DiscoPlan plan = plan_for(DiscoPsi({{64, 128}, {64, 128}, "zernike", {2}}), dtype);
  const Buffer anywhere(device, u8, {1});
  const auto tensor = [&](const Shape& shape) { return Tensor(anywhere.data(), device, dtype, shape); };
  const Tensor many = tensor({1, 60, 64, 128}), few = tensor({1, 5, 64, 128});
  const std::size_t six_spread_channels = std::size_t{6} * 3 * 64 * 128 * dtype.bits / 8;
  EXPECT_LT(disco_workspace_bytes({plan, many, tensor({5, 12, 3})}, few), six_spread_channels);
  EXPECT_LT(disco_workspace_bytes({plan, few, tensor({60, 1, 3}), nullptr, true}, many), six_spread_channels);
}

// A layer between two grids has only the direct way, and its workspace depends on the output's alone.
TEST_P(DiscoLayers, TakeNoMoreWorkspaceThanTheDirectWay) {
  const DType dtype = types().front();
  const Buffer anywhere(device, u8, {1});
  const auto tensor = [&](const Shape& shape) { return Tensor(anywhere.data(), device, dtype, shape); };
  const auto up_to = [&](std::uint64_t most) { return 1 + static_cast<std::int64_t>(random() % most); };
  for (const std::size_t piece_bytes : {1 << 17, 1 << 20, 1 << 24}) {
    const DiscoPlan same = plan_for(DiscoPsi({{40, 64}, {40, 64}, "zernike", {2}}), dtype, piece_bytes),
                    other = plan_for(DiscoPsi({{41, 64}, {40, 64}, "zernike", {2}}), dtype, piece_bytes);
    for (int round = 0; round < 30; ++round) {
      const std::int64_t batch = up_to(3), outputs = up_to(300), inputs = outputs + up_to(100) - 1;
      const Tensor weight = tensor({outputs, inputs, 3}), output = tensor({batch, outputs, 40, 64});
      const auto bytes = [&](const DiscoPlan& plan, std::int64_t rows) {
        const Tensor input = tensor({batch, inputs, rows, 64});
        const DiscoLayer layer{plan, input, weight};
        return std::pair(disco_workspace_bytes(layer, output),
                         disco_workspace_bytes(layer, DiscoGradients{output, &input, &weight}));
      };
      const auto [forward, backward] = bytes(other, 41);
      EXPECT_THAT(bytes(same, 40), ::testing::Pair(::testing::Le(forward), ::testing::Le(backward)))
          << batch << " x " << inputs << " to " << outputs << " in pieces of " << piece_bytes;
    }
  }
}

TEST_P(DiscoLayers, PlanTheGradientsOfBroadcastTensors) {
  const DType dtype = types().front();
  const DiscoPlan plan = plan_for(DiscoPsi({{11, 24}, {11, 24}, "zernike", {2}}), dtype);
  const Buffer anywhere(device, u8, {1});
  const auto tensor = [&](const Dims& shape, const Dims& strides = {}) {
    return Tensor(anywhere.data(), device, dtype, shape, strides);
  };
  const Tensor input = tensor({3, 6, 11, 24}), weight = tensor({4, 6, 3}),
               grad_output = tensor({3, 4, 11, 24});
  const Tensor one_item = tensor({3, 6, 11, 24}, {0, 264, 24, 1}), one_filter = tensor({4, 6, 3}, {0, 3, 1});
  const DiscoGradients gradients{grad_output, &input, &weight};
  EXPECT_EQ(disco_workspace_bytes({plan, one_item, one_filter}, gradients),
            disco_workspace_bytes({plan, input, weight}, gradients));
}

TEST_P(DiscoLayers, CutTheRowsIntoEqualBands) {
  const DType dtype = types().front();
  const std::size_t row = std::size_t{40} * 3 * 128 * dtype.bits / 8;
  const DiscoPlan plan = plan_for(DiscoPsi({{128, 128}, {64, 128}, "zernike", {2}}), dtype, 56 * row);
  const Buffer anywhere(device, u8, {1});
  const auto tensor = [&](const Shape& shape) { return Tensor(anywhere.data(), device, dtype, shape); };
  EXPECT_THAT(
      disco_workspace_bytes({plan, tensor({1, 40, 128, 128}), tensor({40, 1, 3})}, tensor({1, 40, 64, 128})),
      ::testing::AllOf(::testing::Ge(32 * row), ::testing::Lt(33 * row)));
}

TEST_P(DiscoLayers, GiveZeroGradientsForAnEmptyBatch) {
  const DType dtype = types().front();
  const DiscoPlan plan = plan_for(DiscoPsi({{11, 48}, {19, 24}, "zernike", {2}}), dtype);
  const Field weight(device, dtype, {2, 1, 3}), grad_weight(device, dtype, {2, 1, 3}),
      grad_bias(device, dtype, {2});
  const Tensor input(nullptr, device, dtype, {0, 1, 11, 48}),
      grad_output(nullptr, device, dtype, {0, 2, 19, 24});
  const DiscoLayer layer{plan, input, weight.tensor()};
  const DiscoGradients gradients{grad_output, &input, &grad_weight.tensor(), &grad_bias.tensor()};
  with_workspace(disco_workspace_bytes(layer, gradients),
                 [&](auto memory) { disco_layer_backward(layer, gradients, memory); });
  EXPECT_THAT(grad_weight.read(), Each(0));
  EXPECT_THAT(grad_bias.read(), Each(0));
}

TEST_P(DiscoLayers, NeedUnderAGigabyteFor828Channels) {
  const DType dtype = types().front();
  const DiscoPlan plan = plan_for(DiscoPsi({{360, 720}, {360, 720}, "morlet", {3}, "mean", 0.001}), dtype);
  const Buffer anywhere(device, u8, {1});
  for (const std::int64_t batch : {1, 8}) {
    const Tensor field(anywhere.data(), device, dtype, {batch, 828, 360, 720}),
        weight(anywhere.data(), device, dtype, {828, 828, 9});
    const DiscoLayer layer{plan, field, weight};
    EXPECT_LT(disco_workspace_bytes(layer, field), 1e9);
    EXPECT_LT(disco_workspace_bytes(layer, DiscoGradients{field, &field, &weight}), 1e9);
  }
}

TEST_P(DiscoLayers, NameWhatDoesNotFit) {
  const DiscoPlan plan = plan_for(DiscoPsi({{11, 48}, {19, 24}, "zernike", {2}}), bf16);
  const Buffer input(device, bf16, {1, 6, 11, 48}), output(device, bf16, {1, 4, 19, 24}),
      bias(device, bf16, {5});
  const auto refusal = [&](const Shape& weight, const Tensor* biases = nullptr, bool transposed = false) {
    return error_of(
        [&] { disco_layer({plan, input, Buffer(device, bf16, weight), biases, transposed}, output, {}); });
  };
  EXPECT_THAT(refusal({4, 4, 3}), mentions("6 channels", "no whole number of groups"));
  EXPECT_THAT(refusal({4, 2, 3}), mentions("no whole number of groups"));
  EXPECT_THAT(refusal({4, 6, 2}), mentions("'weight' has shape [4, 6, 2]", "[any, any, 3]"));
  EXPECT_THAT(refusal({2, 6, 3}), mentions("'output' has shape", "[1, 2, 19, 24]"));
  EXPECT_THAT(refusal({4, 6, 3}, &bias), mentions("'bias' has shape [5]"));
  EXPECT_THAT(refusal({4, 6, 3}, nullptr, true), mentions("'input' has shape", "[any, any, 19, 24]"));
  EXPECT_THAT(refusal({4, 6, 3}), mentions("bytes of workspace, and was given 0"));
  const Tensor cropped(output.data(), device, bf16, {1, 4, 19, 24}, {0, 608, 32, 1});
  EXPECT_THAT(error_of([&] { disco_layer({plan, input, Buffer(device, bf16, {4, 6, 3})}, cropped, {}); }),
              mentions("axis 2 of 'output' must be packed"));
}

TEST_P(DiscoLayers, RefuseOutputsThatShareMemory) {
  const DiscoPlan plan = plan_for(DiscoPsi({{19, 24}, {19, 24}, "zernike", {2}}), bf16, 1);
  const Buffer field(device, bf16, {2, 1, 19, 24}), other(device, bf16, field.shape()),
      weight(device, bf16, {1, 1, 3});
  const DiscoLayer layer{plan, field, weight};
  const auto refusal = [&](const Tensor& output) {
    return error_of([&] { disco_layer(layer, output, {}); });
  };
  EXPECT_THAT(refusal(field), mentions("'output' is in the memory of 'input'"));
  EXPECT_THAT(refusal({static_cast<char*>(field.data()) + 16, device, bf16, field.shape()}),
              mentions("'output' is in the memory of 'input'"));
  EXPECT_THAT(refusal({other.data(), device, bf16, field.shape(), {0, 0, 24, 1}}),
              mentions("axis 0 of 'output' overlaps itself"));
  EXPECT_THAT(refusal({nullptr, device, bf16, field.shape()}), mentions("'output' has elements"));
  EXPECT_THAT(error_of([&] { disco_layer_backward(layer, {other, &other}, {}); }),
              mentions("'grad_input' is in the memory of 'grad_output'"));
}

TEST_P(DiscoLayers, TakeTheirParametersInF32) {
  const DiscoPsi psi({{9, 24}, {5, 24}, "zernike", {2}, "nodal", 0.7});
  for (const bool transposed : {false, true}) check(psi, {2, 4, 6, 2, transposed, true}, bf16);
}

INSTANTIATE_TEST_SUITE_P(On, DiscoLayers, ::testing::ValuesIn(disco_places()), name_of);

}  // namespace
}  // namespace kiln::test
