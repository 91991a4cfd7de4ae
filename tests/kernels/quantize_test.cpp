#include <cmath>
#include <kiln/ops/quantize.hpp>
#include <random>

#include "runtime/base/host_floats.hpp"
#include "tests/support/on_device.hpp"

namespace kiln::test {
namespace {

class Quantize : public OnDevice {
 protected:
  struct Result {
    std::vector<double> q;
    std::vector<float> scales;
  };

  Result run(const std::vector<double>& values, std::int64_t m, const char* type, const char* narrow,
             ScaleGroup group, const Dims& shape) {
    const core::DType& from = core::dtype_named(type);
    const core::DType& to = core::dtype_named(narrow);
    Buffer x(device, from.dlpack, {m, std::ssize(values) / m});
    x.upload(core::encode_floats(values, from));
    const Buffer q = poisoned(to.dlpack, x.shape());
    const Buffer scales = poisoned(f32, shape);
    const Buffer workspace = poisoned(u8, {kQuantizeWorkspaceBytes});
    quantize(runtime, x, q, scales, {group, workspace.as_workspace()});
    if (to.is_float()) return {core::decode_floats(bytes_of(q), to), scales.download<float>()};
    const std::vector<std::int8_t> integers = q.download<std::int8_t>();
    return {{integers.begin(), integers.end()}, scales.download<float>()};
  }

  // Each scale must map its group's largest size to the type's, and each value be the nearest that there is.
  void check(const char* type, const char* narrow, double largest, ScaleGroup group, const Dims& shape,
             std::int64_t rows = 131, std::int64_t columns = 268) {
    std::mt19937 random(1);
    std::vector<double> x(rows * columns);
    for (double& value : x) value = std::normal_distribution<double>()(random);
    x = core::decode_floats(core::encode_floats(x, core::dtype_named(type)), core::dtype_named(type));
    const auto [q, scales] = run(x, rows, type, narrow, group, shape);
    const auto group_of = [&](std::size_t i) {
      const std::size_t row = i / columns;
      const std::size_t block = i % columns / 128;
      return std::array<std::size_t, 4>{row, (row * 3) + block, (row / 128 * 3) + block,
                                        0}[static_cast<int>(group)];
    };
    std::vector<double> sizes(scales.size());
    for (std::size_t i = 0; i < x.size(); ++i)
      sizes.at(group_of(i)) = std::max(sizes.at(group_of(i)), std::abs(x[i]));
    for (std::size_t i = 0; i < sizes.size(); ++i) ASSERT_NEAR(scales[i] * largest / sizes[i], 1, 1e-6) << i;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double exact = x[i] / scales[group_of(i)];
      const double step =
          largest == 127 ? 1 : std::max(std::exp2(std::floor(std::log2(std::abs(exact))) - 3), 0x1p-9);
      ASSERT_NEAR(q[i], exact, 0.5001 * step) << i;
    }
  }
};

TEST_P(Quantize, GivesEachKindOfGroupItsScaleAndRoundsToNearest) {
  check("bf16", "i8", 127, ScaleGroup::kRow, {131});
  check("f16", "f8_e4m3", 448, ScaleGroup::kBlock, {131, 3});
  check("f32", "f8_e4m3fnuz", 240, ScaleGroup::kTile, {2, 3});
  check("bf16", "f8_e4m3", 448, ScaleGroup::kWhole, {});
}

TEST_P(Quantize, TakesRowsThatABlockCannotHold) {
  check("bf16", "f8_e4m3", 448, ScaleGroup::kRow, {3}, 3, 40000);
  check("bf16", "i8", 127, ScaleGroup::kRow, {3}, 3, 17001);
  check("bf16", "f8_e4m3", 448, ScaleGroup::kWhole, {}, 3, 17001);
}

// These quotients are ties, which a product with the scale's reciprocal would break either way.
TEST_P(Quantize, RoundsTheExactQuotient) {
  for (int scale = 3; scale < 200; scale += 2) {
    std::vector<double> x{127.0 * scale}, wanted{127};
    for (int below = -127; below < 127; ++below)
      x.push_back((below + 0.5) * scale), wanted.push_back(below + (below & 1));
    ASSERT_EQ(run(x, 1, "f32", "i8", ScaleGroup::kRow, {1}).q, wanted) << scale;
  }
}

TEST_P(Quantize, KeepsZerosAndLetsNoNanOrInfinitySpoilTheRest) {
  const auto [q, scales] =
      run({0, 0, 0, 0, std::nan(""), -HUGE_VAL, 254, -2}, 2, "bf16", "i8", ScaleGroup::kRow, {2});
  EXPECT_THAT(q, ElementsAre(0, 0, 0, 0, 0, -127, 127, -1));
  EXPECT_THAT(scales, ElementsAre(0x1p-126F, 2));
}

INSTANTIATE_TEST_SUITE_P(On, Quantize, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
