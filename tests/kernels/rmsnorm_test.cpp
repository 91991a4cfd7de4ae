// rmsnorm and layernorm against f64.
#include <cmath>
#include <kiln/ops/layernorm.hpp>
#include <kiln/ops/rmsnorm.hpp>
#include <numeric>
#include <optional>

#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

struct Case {
  std::size_t width;
  DType type = bf16;
  DType output = bf16;
  bool has_residual = false;
  bool fits_scales = false;
  float scale = 1;
  Gaps gaps{};
  bool in_place = false;
  std::optional<DType> weight_type{}, residual_type{};  // by default, x's
  float weight_offset = 0;
  bool has_weight = true;
  bool is_layernorm = false;
  double mean = 0;  // of x, in deviations
};

constexpr float kEpsilon = 1e-3F;

Numbers reference(Numbers x, const Numbers& weight) {
  double squares = 0;
  for (const double value : x) squares += value * value;
  const double rms = std::sqrt((squares / static_cast<double>(x.size())) + kEpsilon);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] *= weight[i] / rms;
  return x;
}

Numbers reference(Numbers x, const Numbers& weight, const Numbers& bias) {
  const double mean = std::reduce(x.begin(), x.end()) / static_cast<double>(x.size());
  for (double& value : x) value -= mean;
  x = reference(x, weight);
  std::ranges::transform(x, bias, x.begin(), std::plus());
  return x;
}

class Rmsnorm : public OnDevice {
 protected:
  Rows random_rows(std::size_t count, const Case& call) {
    Rows rows(count);
    double deviation = 0.01;
    for (Numbers& row : rows) {
      row = normal_numbers(random_, call.width, deviation *= 4);
      for (double& value : row) value += call.mean * deviation;
      row = rounded_to(call.type, row);
    }
    return rows;
  }

  void check(const Case& call) {
    SCOPED_TRACE(fmt::format("N = {}", call.width));
    constexpr std::int64_t kRows = 5;
    Rows inputs = random_rows(kRows, call);
    const Rows residuals = random_rows(kRows, call);
    const DType weight_type = call.weight_type.value_or(call.type),
                residual_type = call.residual_type.value_or(call.type);
    Numbers weights = rounded_to(weight_type, normal_numbers(random_, call.width));
    const Matrix x(device, call.type, inputs, call.gaps);
    const Matrix residual(device, residual_type, residuals, call.gaps);
    const Matrix weight(device, weight_type, {weights}, call.gaps);
    const Matrix apart(device, call.output, kRows, call.width, call.gaps);
    const Matrix& y = call.in_place ? x : apart;
    const Buffer scales = poisoned(f32, {kRows});
    const RmsnormOptions options{kEpsilon, call.has_residual ? &residual : nullptr, call.scale,
                                 call.fits_scales ? &scales : nullptr, call.weight_offset};
    const Numbers biases = rounded_to(weight_type, normal_numbers(random_, call.width));
    const Matrix bias_row(device, weight_type, {biases}, call.gaps);
    const Tensor weight_row(weight.data(), device, weight_type, {std::ssize(weights)});
    if (call.is_layernorm) {
      const Tensor bias(bias_row.data(), device, weight_type, {std::ssize(biases)});
      const LayernormOptions with_bias{&bias, kEpsilon, options.residual, options.scale, options.scales};
      if (GetParam().is_generic)
        op_for("layernorm")(layernorm_args(x, weight_row, y, with_bias));
      else
        layernorm(runtime, x, weight_row, y, with_bias);
    } else if (GetParam().is_generic) {
      op_for("rmsnorm")(rmsnorm_args(x, weight_row, y, options));
    } else if (call.has_weight) {
      rmsnorm(runtime, x, weight_row, y, options);
    } else {
      rmsnorm(runtime, x, y, options);
    }
    for (double& value : weights) value = call.has_weight ? value + call.weight_offset : 1;

    for (std::size_t m = 0; m < kRows; ++m) {
      if (call.has_residual) {
        std::ranges::transform(inputs[m], residuals[m], inputs[m].begin(), std::plus());
        inputs[m] = rounded_to(residual_type, rounded_to(f32, inputs[m]));
        EXPECT_TRUE(are_near(residual.rows()[m], inputs[m], 0));
      }
      Numbers wanted =
          call.is_layernorm ? reference(inputs[m], weights, biases) : reference(inputs[m], weights);
      const double scale = call.fits_scales ? scales.download<float>()[m] : call.scale;
      for (double& value : wanted) value /= scale;
      if (call.fits_scales) {
        const double largest =
            std::abs(std::ranges::max(wanted, {}, [](double value) { return std::abs(value); }));
        EXPECT_NEAR(largest,
                    call.output.code == KILN_F8_E5M2   ? 57344
                    : call.output.code == KILN_F8_E4M3 ? 448
                                                       : 240,
                    2e-6 * largest);
      }
      EXPECT_TRUE(are_near(y.rows()[m], wanted, precision_of(call.output),
                           call.output.bits == 8 ? 0x1p-10
                           : call.is_layernorm   ? 1e-6 * (1 + call.mean)
                                                 : 1e-7))
          << m;
    }
  }

 private:
  std::mt19937_64 random_{11};
};

TEST_P(Rmsnorm, IsRightAtEveryWidthAndAlignment) {
  check({.width = 1});
  check({.width = 128, .in_place = true});
  check({.width = 1001, .type = f16, .output = f16, .gaps = {2, 3}});
  check({.width = 7168, .output = f32, .gaps = {8, 0}});
  check({.width = 20003, .type = f32, .output = f32, .gaps = {1, 0}, .in_place = true});
}

TEST_P(Rmsnorm, AddsToTheResidualAndNormalisesTheSum) {
  check({.width = 128, .has_residual = true, .gaps = {1, 1}});
  check({.width = 4096, .has_residual = true, .in_place = true});
  check({.width = 20003, .type = f32, .output = f32, .has_residual = true});
}

TEST_P(Rmsnorm, WritesEightBitsByAGivenOrAFittedScale) {
  check({.width = 4096, .output = f8_e4m3, .scale = 0.25F});
  check({.width = 4096, .output = f8_e4m3, .has_residual = true, .fits_scales = true});
  check({.width = 70, .type = f16, .output = f8_e4m3fnuz, .fits_scales = true, .gaps = {1, 1}});
  check({.width = 20003, .type = f32, .output = f8_e4m3, .fits_scales = true});
}

TEST_P(Rmsnorm, TakesAWeightAndAResidualOfOtherTypes) {
  check({.width = 4096, .output = f32, .has_residual = true, .weight_type = f32, .residual_type = f32});
  check({.width = 20003, .has_residual = true, .gaps = {1, 1}, .weight_type = f32, .residual_type = f32});
  check({.width = 1001, .type = f32, .output = f8_e5m2, .fits_scales = true, .weight_type = bf16});
}

TEST_P(Rmsnorm, AddsAnOffsetToTheWeightInF32OrTakesNoWeight) {
  check({.width = 7168, .output = f32, .weight_offset = 1});
  check({.width = 7168, .output = f32, .has_weight = false});
  check({.width = 20003, .type = f32, .output = f32, .has_weight = false});
}

TEST_P(Rmsnorm, KeepsZerosAndLetsNoBadRowSpoilAnother) {
  const Matrix x(device, f32, {{0, 0}, {std::nan(""), HUGE_VAL}, {3, -3}});
  const Buffer weight = upload(f32, std::vector{1.0F, 1.0F});
  const Matrix y(device, f8_e4m3, 3, 2);
  const Buffer scales = poisoned(f32, {3});
  rmsnorm(runtime, x, weight, y, {.epsilon = 0, .scales = &scales});
  EXPECT_THAT(y.rows()[0], ElementsAre(0, 0));
  EXPECT_THAT(y.rows()[2], ElementsAre(448, -448));
  EXPECT_THAT(error_of([&] { rmsnorm(runtime, x, weight, x, {.scales = &scales}); }),
              mentions("sizeof(O) == 1"));
  EXPECT_THAT(error_of([&] { rmsnorm(runtime, x, weight, x, {.epsilon = -1}); }), mentions("'epsilon'"));
}

TEST_P(Rmsnorm, WritesTheScalesOfEmptyRows) {
  const Buffer x(device, f32, {3, 0}), y(device, f8_e4m3, {3, 0}), weight(device, f32, {0});
  const Buffer scales = poisoned(f32, {3});
  rmsnorm(runtime, x, weight, y, {.scales = &scales});
  EXPECT_THAT(scales.download<float>(), Each(0x1p-60F));
}

INSTANTIATE_TEST_SUITE_P(On, Rmsnorm, every_device(), name_of);

using Layernorm = Rmsnorm;

TEST_P(Layernorm, IsRightAtEveryWidthWithAResidualAndInEightBits) {
  check({.width = 1, .is_layernorm = true});
  check({.width = 4096, .has_residual = true, .in_place = true, .is_layernorm = true, .mean = 1});
  check({.width = 1001,
         .type = f16,
         .output = f8_e4m3,
         .fits_scales = true,
         .gaps = {2, 3},
         .weight_type = f32,
         .is_layernorm = true,
         .mean = 9});
  check({.width = 20003,
         .output = f8_e4m3,
         .has_residual = true,
         .fits_scales = true,
         .residual_type = f32,
         .is_layernorm = true});
}

// The mean square less the squared mean would have no right digit.
TEST_P(Layernorm, KeepsTheVarianceOfARowThatIsFarFromZero) {
  for (const std::size_t width : {768, 20003})
    check({.width = width, .type = f32, .output = f32, .in_place = true, .is_layernorm = true, .mean = 5000});
}

TEST_P(Layernorm, LetsNoBadRowSpoilAnother) {
  const Matrix x(device, f32, {{5, 5}, {std::nan(""), 1}, {4, -2}}), y(device, f8_e4m3, 3, 2);
  const Buffer scales = poisoned(f32, {3});
  layernorm(runtime, x, upload(f32, std::vector{1.0F, 1.0F}), y, {.epsilon = 0, .scales = &scales});
  EXPECT_THAT(y.rows()[0], ElementsAre(0, 0));
  EXPECT_TRUE(std::isnan(scales.download<float>()[1]));
  EXPECT_THAT(y.rows()[2], ElementsAre(448, -448));
}

INSTANTIATE_TEST_SUITE_P(On, Layernorm, every_device(), name_of);

using GenericNorms = Rmsnorm;

TEST_P(GenericNorms, AreRightAtAnyWidth) {
  std::mt19937_64 random(2);
  for (int round = 0; round < 12; ++round) {
    const std::size_t width = odd_size(random, round < 4 ? 200 : 10000, round % 3 == 0 ? 8 : 1);
    check({.width = width,
           .has_residual = round % 4 < 2,
           .gaps = {round % 3, 0},
           .in_place = round > 8,
           .is_layernorm = round % 2 == 0});
  }
  check({.width = 5001, .output = f8_e4m3, .fits_scales = true});
}

INSTANTIATE_TEST_SUITE_P(On, GenericNorms, generic_places(), name_of);

}  // namespace
}  // namespace kiln::test
