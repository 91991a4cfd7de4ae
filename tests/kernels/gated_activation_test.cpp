// gated_activation against f64.
#include "tests/support/gating.hpp"
#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

class GatedActivation : public OnDevice {
 protected:
  void check(std::int64_t columns, DType type, DType output, Gating gating, Gaps gaps = {}) {
    constexpr std::int64_t kRows = 5;
    const std::int64_t inputs = gating.gate == Gate::kNone ? columns : 2 * columns,
                       blocks = (columns + 127) / 128;
    std::mt19937_64 random(columns);
    Rows rows(kRows + 1);  // The last is the bias.
    for (Numbers& row : rows) row = rounded_to(type, normal_numbers(random, inputs, 4));
    const Matrix x(device, type, Rows(rows.begin(), rows.end() - 1), gaps),
        y(device, output, kRows, columns, gaps);
    const Matrix bias_row(device, type, {rows.back()}, gaps), scales(device, f32, kRows, blocks, gaps);
    const Tensor bias(bias_row.data(), device, type, {inputs});
    gating.bias = &bias;
    gating.block_scales = output.bits == 8 ? &scales : nullptr;
    gated_activation(runtime, x, y, gating);

    const Rows got = y.rows(), got_scales = scales.rows();
    for (std::int64_t m = 0; m < kRows; ++m) {
      Numbers wanted(columns), largest(blocks);
      for (std::int64_t n = 0; n < columns; ++n) {
        const std::int64_t gate = input_of(n, 0, gating.gate, inputs),
                           up = input_of(n, 1, gating.gate, inputs);
        wanted[n] = gated(rows[m][gate] + rows.back()[gate], rows[m][up] + rows.back()[up], gating);
        if (output.bits == 8) wanted[n] /= got_scales[m][n / 128];
        largest[n / 128] = std::max(largest[n / 128], std::abs(wanted[n]));
      }
      EXPECT_TRUE(output.bits != 8 || are_near(largest, Numbers(blocks, 448), 1e-5));
      EXPECT_TRUE(are_near(got[m], wanted, output.bits == 32 ? 1e-5 : precision_of(output),
                           output.bits == 8 ? 0x1p-10 : 1e-6))
          << columns << ' ' << m;
    }
  }

  double one(double gate, double up, const Gating& gating) {
    const Matrix x(device, f32, {{gate, up}}), y(device, f32, 1, 1);
    gated_activation(runtime, x, y, gating);
    return y.rows()[0][0];
  }

  static constexpr Gating kGptOss{.gate = Gate::kInterleaved, .alpha = 1.702F, .limit = 7, .up_offset = 1};
};

TEST_P(GatedActivation, IsRightInEachLayoutAtAnyWidthAndAlignment) {
  for (const std::int64_t columns : {1, 384, 1001}) {
    for (const Gaps gaps : {Gaps{}, Gaps{3, 1}}) {
      check(columns, bf16, bf16, {}, gaps);
      check(columns, f16, f16, kGptOss, gaps);
      check(columns, f32, f32, {.activation = Activation::kGeluErf, .gate = Gate::kNone}, gaps);
    }
  }
}

TEST_P(GatedActivation, FitsAScaleToEachBlockOfEightBitOutputs) {
  check(384, bf16, f8_e4m3, {.activation = Activation::kGelu});
  check(301, f32, f8_e4m3, kGptOss, {1, 1});
}

TEST_P(GatedActivation, GivesTheModelsOwnValuesAndPassesNanThroughItsClamps) {
  EXPECT_NEAR(one(2, 1, {}), 1.76159, 1e-5);
  EXPECT_NEAR(one(1, 2, kGptOss), 2.53739, 1e-5);
  EXPECT_NEAR(one(8, -9, kGptOss), -41.99972, 1e-5);
  EXPECT_NEAR(one(-9, 0, kGptOss), -2.003e-6, 1e-9);
  EXPECT_NEAR(one(12, -11, {.limit = 10}), -99.99546, 3e-5);
  EXPECT_NEAR(one(-3, 1, {.activation = Activation::kGelu}), -0.003637, 1e-6);
  EXPECT_NEAR(one(-3, 1, {.activation = Activation::kGeluErf}), -0.004050, 1e-6);
  EXPECT_TRUE(std::isnan(one(std::nan(""), 1, kGptOss)));
  EXPECT_TRUE(std::isnan(one(1, std::nan(""), kGptOss)));
}

TEST_P(GatedActivation, NamesWhatDoesNotFit) {
  const Buffer odd(device, bf16, {2, 5}), x(device, bf16, {2, 4}), y(device, bf16, {2, 2}),
      bytes(device, f8_e4m3, {2, 2});
  EXPECT_THAT(error_of([&] { gated_activation(runtime, odd, y); }), mentions("N % 2 == 0"));
  EXPECT_THAT(error_of([&] { gated_activation(runtime, x, bytes); }), mentions("has(block_scales)"));
  EXPECT_THAT(error_of([&] { gated_activation(runtime, x, Tensor(x.data(), device, bf16, {2, 2}, {4, 1})); }),
              mentions("'y'", "'x'"));
}

INSTANTIATE_TEST_SUITE_P(On, GatedActivation, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
