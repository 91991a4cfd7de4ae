// Modules that are made of steps, of hooks and of other modules, as examples/ has them.
#include <cmath>
#include <kiln/ops/gemm.hpp>
#include <numeric>

#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

class Composed : public OnDevice {
 protected:
  Buffer workspace_for(const Op& op, const std::vector<Arg>& args) const {
    return poisoned(u8, {static_cast<std::int64_t>(op.query(args).workspace_bytes)});
  }

  Buffer floats(const Numbers& values, const Dims& shape) const {
    Buffer buffer(device, f32, shape);
    buffer.upload(std::vector<float>(values.begin(), values.end()));
    return buffer;
  }

  static Numbers read(const Buffer& buffer) {
    const std::vector<float> values = buffer.download<float>();
    return {values.begin(), values.end()};
  }

  static Numbers centered(Numbers values) {
    const double mean =
        std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
    for (double& value : values) value -= mean;
    return values;
  }

  Numbers any(std::size_t count) { return rounded_to(f32, normal_numbers(random, count)); }

  std::mt19937_64 random{4};
  Runtime examples{{.cache_dir = shared_cache(),
                    .module_path = (source_dir() / "examples/center").native() + ':' +
                                   (source_dir() / "examples/capped_logits").native() + ':' +
                                   (source_dir() / "examples/mlp").native()}};
};

TEST_P(Composed, AHookReplacesPartOfAKernelAndReadsFurtherArguments) {
  constexpr std::int64_t kCount = 1300;
  const Numbers x = any(kCount), weights = any(kCount);
  Numbers weighted(kCount);
  std::ranges::transform(x, weights, weighted.begin(), std::multiplies());
  const Buffer input = floats(x, {kCount}), factors = floats(weights, {kCount});
  for (const bool is_weighted : {false, true}) {
    const Buffer y = poisoned(f32, {kCount});
    std::vector<Arg> args{input, y};
    if (is_weighted) args.emplace_back(factors);
    const Op op = examples.op(is_weighted ? "center_weighted" : "center");
    op(args, nullptr, workspace_for(op, args).as_workspace());
    EXPECT_TRUE(are_near(read(y), centered(is_weighted ? weighted : x), 1e-6, 1e-6));
  }
}

TEST_P(Composed, AnEpilogueChangesEachOutputOfGemm) {
  const Buffer a = floats({1, 2, 3, -4}, {2, 2}), w = floats({1, 0, 0, 1, 10, 10}, {3, 2}),
               y = poisoned(f32, {2, 3});
  const Buffer temperatures = floats({0.5, 2}, {2});
  const std::array usual = gemm_args(a, w, y, {});
  std::vector args(usual.begin(), usual.end());
  args.insert(args.end(), {temperatures, 5.0});
  examples.op("capped_logits")(args);
  Numbers wanted{1, 2, 30, 3, -4, -10};
  for (std::size_t i = 0; i < wanted.size(); ++i)
    wanted[i] = 5 * std::tanh(wanted[i] / 5) / (i < 3 ? 0.5 : 2);
  EXPECT_TRUE(are_near(read(y), wanted, 1e-6));
}

TEST_P(Composed, StepsCallOtherModulesThroughTheWorkspace) {
  constexpr std::int64_t kRows = 5, kWidth = 24, kHidden = 41;
  const Numbers x = any(kRows * kWidth), up = any(kHidden * kWidth), down = any(kWidth * kHidden);
  Numbers wanted(x.size());
  for (std::int64_t row = 0; row < kRows; ++row) {
    const double* own = &x[row * kWidth];
    const double size = std::sqrt((std::inner_product(own, own + kWidth, own, 0.0) / kWidth) + 0.5);
    for (std::int64_t unit = 0; unit < kHidden; ++unit) {
      const double hidden =
          std::max(std::inner_product(own, own + kWidth, &up[unit * kWidth], 0.0) / size, 0.0);
      for (std::int64_t i = 0; i < kWidth; ++i)
        wanted[(row * kWidth) + i] += hidden * down[(i * kHidden) + unit];
    }
  }
  const Buffer input = floats(x, {kRows, kWidth}), first = floats(up, {kHidden, kWidth}),
               second = floats(down, {kWidth, kHidden});
  const Op op = examples.op("mlp");
  for (const bool is_bound : {false, true}) {
    const Buffer y = poisoned(f32, {kRows, kWidth});
    const std::vector<Arg> args{input, first, second, y, 0.5};
    const Buffer workspace = workspace_for(op, args);
    EXPECT_THAT(error_of([&] { op(args, nullptr, workspace.as_workspace().first(256)); }),
                mentions("mlp", "workspace"));
    if (is_bound) {
      op.bind(args, workspace.as_workspace())();
    } else {
      op.prepare(args);
      examples.freeze(KILN_FROZEN_REFUSING);
      op(args, nullptr, workspace.as_workspace());
    }
    EXPECT_TRUE(are_near(read(y), wanted, 1e-4, 1e-4));
  }
}

TEST_P(Composed, CallsAndLaunchesRunInTheirOrderAndACalleeGetsWorkspaceOfItsOwn) {
  examples.add_module(
      R"({"schema": 1, "name": "mixed", "args": [{"name": "x", "in": "f32[N]"}, {"name": "y", "out": "f32[N]"}],
      "variants": [{"name": "only", "source": "k.cu", "workspace": {"squares": "f32[2, N]"}, "steps": [
        {"entry": "square", "pass": ["x", "squares"], "launch": {"grid": [1], "block": ["N"]}},
        {"call": "center", "args": {"x": "squares[N]", "y": "y"}},
        {"entry": "square", "pass": ["y", "y"], "launch": {"grid": [1], "block": ["N"]}}]}]})",
      {{"k.cu",
        R"(extern "C" __global__ void square(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x] * x[threadIdx.x]; })"}});
  const Buffer x = floats({1, 2, 4}, {3});
  const Op op = examples.op("mixed");
  for (const bool is_bound : {false, true}) {
    const Buffer y = poisoned(f32, {3}), workspace = workspace_for(op, {x, y});
    EXPECT_EQ(workspace.bytes(), 2 * 256);
    is_bound ? op.bind({x, y}, workspace.as_workspace())() : op({x, y}, nullptr, workspace.as_workspace());
    EXPECT_THAT(read(y), ElementsAre(36, 9, 81));
  }
}

TEST_P(Composed, ACallThatALaterStepRefusesWritesNothing) {
  examples.add_module(
      R"({"schema": 1, "name": "late", "args": [{"name": "x", "in": "f32[N]"}, {"name": "y", "out": "f32[N]"}, {"name": "z", "out": "f32[M]"}],
      "variants": [{"name": "only", "steps": [{"call": "center", "args": {"x": "x", "y": "y"}}, {"call": "center", "args": {"x": "y", "y": "z"}}]}]})",
      {});
  const Buffer x = floats({1, 2}, {2}), y = poisoned(f32, {2}), z = poisoned(f32, {3}),
               workspace = poisoned(u8, {1024});
  EXPECT_THAT(error_of([&] { examples.op("late")({x, y, z}, nullptr, workspace.as_workspace()); }),
              mentions("late", "center", "N"));
  examples.add_module(
      R"({"schema": 1, "name": "overlapping", "args": [{"name": "x", "in": "f32[N]"}, {"name": "y", "out": "f32[N]"}],
      "variants": [{"name": "only", "steps": [{"call": "center", "args": {"x": "x", "y": "y"}}, {"call": "center", "args": {"x": "y", "y": "y"}}]}]})",
      {});
  EXPECT_THAT(error_of([&] { examples.op("overlapping")({x, y}, nullptr, workspace.as_workspace()); }),
              mentions("center", "overlaps"));
  EXPECT_EQ(bytes_of(y), std::string(8, '\xff'));
}

INSTANTIATE_TEST_SUITE_P(On, Composed, ::testing::Values(Place{"cpu"}, Place{"cuda"}, Place{"hip"}), name_of);

}  // namespace
}  // namespace kiln::test
