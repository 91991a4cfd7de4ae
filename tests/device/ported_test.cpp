// The kernels in tests/data/ported, which use NVIDIA's headers, against references in f64.
#include <cmath>
#include <numeric>
#include <random>

#include "runtime/base/host_floats.hpp"
#include "tests/support/on_device.hpp"

namespace kiln::test {
namespace {

class PortedCuda : public OnDevice {
 protected:
  PortedCuda() {
    runtime = Runtime({.cache_dir = shared_cache(), .module_path = source_dir() / "tests/data/ported"});
  }

  static std::vector<double> values_of(const std::string& bytes, const char* type) {
    return core::decode_floats(bytes, core::dtype_named(type));
  }

  // The input is random, and `x` gets it as it was rounded.
  std::vector<double> run(const char* name, DType in, const char* in_name, const Dims& shape,
                          const Buffer& y) {
    Buffer input(device, in, shape);
    x.resize(shape[0] * shape[1]);
    std::mt19937 random(shape[1]);
    std::ranges::generate(x, [&] { return std::normal_distribution()(random); });
    const std::string bytes = core::encode_floats(x, core::dtype_named(in_name));
    x = values_of(bytes, in_name);
    input.upload(bytes);
    runtime.op(name)({input, y});
    return values_of(bytes_of(y), std::string_view(name) == "act" ? "bf16" : "f32");
  }

  std::vector<double> x;
};

TEST_P(PortedCuda, AnActivationInTheVendorsTypes) {
  constexpr std::int64_t kRows = 5, kWidth = 342;
  const std::vector<double> y =
      run("act", bf16, "bf16", {kRows, 2 * kWidth}, poisoned(bf16, {kRows, kWidth}));
  for (std::int64_t i = 0; i < kRows * kWidth; ++i) {
    const std::int64_t gate = i + (i / kWidth * kWidth);
    const double expected = x[gate] / (1 + std::exp(-x[gate])) * x[gate + kWidth];
    ASSERT_NEAR(y[i], expected, std::abs(expected) / 100) << i;
  }
}

TEST_P(PortedCuda, ABlockReductionWithCub) {
  constexpr std::int64_t kRows = 3, kWidth = 777;
  const std::vector<double> y = run("block_sum", f16, "f16", {kRows, kWidth}, poisoned(f32, {kRows}));
  for (std::int64_t row = 0; row < kRows; ++row)
    EXPECT_NEAR(y[row], std::reduce(x.begin() + (row * kWidth), x.begin() + ((row + 1) * kWidth)), 1e-3);
}

TEST_P(PortedCuda, ACopyWithCute) {
  const std::vector<double> y = run("tile_copy", f32, "f32", {48, 32}, poisoned(f32, {48, 32}));
  EXPECT_EQ(y, x);
}

TEST_P(PortedCuda, ACooperativeLaunchMaySynchroniseItsGrid) {
  const Op op =
      module(R"({"name": "y", "out": "i32[N]"})",
             R"("entry": "k", "pass": ["y"], "launch": {"grid": ["N"], "block": [1], "cooperative": true})",
             R"(#include <cooperative_groups.h>
      __global__ void k(int* y) {
        y[blockIdx.x] = blockIdx.x;
        cooperative_groups::this_grid().sync();
        const int next = y[(blockIdx.x + 1) % gridDim.x];
        cooperative_groups::this_grid().sync();
        y[blockIdx.x] = next;
      })");
  const Buffer y = poisoned(i32, {4});
  op({y});
  EXPECT_THAT(y.download<int>(), ElementsAre(1, 2, 3, 0));
}

INSTANTIATE_TEST_SUITE_P(On, PortedCuda, ::testing::Values(Place{"cuda:0"}), name_of);

}  // namespace
}  // namespace kiln::test
