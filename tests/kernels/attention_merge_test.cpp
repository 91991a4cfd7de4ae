// attention_merge against f64.
#include <cmath>

#include "tests/kernels/attention_fixture.hpp"

namespace kiln::test {
namespace {

class AttentionMerge : public OnDevice {
 protected:
  Tensor shaped(const Matrix& matrix, const Dims& shape) const {
    return {matrix.data(), device, matrix.dtype(), shape};
  }

  // The result and its lse, for one row of one element. It is merged in place.
  Numbers merged(const Numbers& values, const Numbers& lses, double other, double other_lse) {
    const Matrix parts(device, f32, {values}), part_lse(device, f32, {lses}), out(device, f32, {{other}}),
        lse(device, f32, {{other_lse}});
    const Tensor row = shaped(out, {1, 1, 1});
    attention_merge(runtime, shaped(parts, {std::ssize(values), 1, 1, 1}),
                    shaped(part_lse, {std::ssize(values), 1, 1}), row, {&row, &lse, &lse});
    return {out.rows()[0][0], lse.rows()[0][0]};
  }

  void check(DType type, std::int64_t width) {
    constexpr std::int64_t kParts = 5, kTokens = 7, kHeads = 3, kRows = kTokens * kHeads;
    Rows values(kParts * kRows);
    for (Numbers& row : values) row = rounded_to(type, normal_numbers(random, width));
    const Numbers lses = rounded_to(f32, normal_numbers(random, values.size(), 3));
    const Gaps gaps{width % 2, width % 2};
    const Matrix parts(device, type, values, gaps), part_lse(device, f32, {lses});
    const Matrix out(device, type, kRows, width, gaps), lse(device, f32, kTokens, kHeads, gaps);
    const std::int64_t stride = width + gaps.after_row;
    op_for("attention_merge")(
        {Tensor(parts.data(), device, type, {kParts, kTokens, kHeads, width},
                {kRows * stride, kHeads * stride, stride, 1}),
         shaped(part_lse, {kParts, kTokens, kHeads}),
         {},
         {},
         Tensor(out.data(), device, type, {kTokens, kHeads, width}, {kHeads * stride, stride, 1}),
         lse});
    const Rows got = out.rows(), got_lse = lse.rows();
    for (std::int64_t row = 0; row < kRows; ++row) {
      double total = 0;
      for (std::int64_t i = row; i < kParts * kRows; i += kRows) total += std::exp(lses[i]);
      Numbers wanted(width);
      for (std::int64_t i = row; i < kParts * kRows; i += kRows) {
        for (std::int64_t column = 0; column < width; ++column)
          wanted[column] += std::exp(lses[i]) / total * values[i][column];
      }
      EXPECT_TRUE(are_near(got[row], wanted, precision_of(type), 3e-6));
      EXPECT_NEAR(got_lse[row / kHeads][row % kHeads], std::log(total), 1e-5);
    }
  }

  std::mt19937_64 random{5};
};

TEST_P(AttentionMerge, WeighsEachPartByItsLseAtAnyWidthAndAlignment) {
  check(bf16, 128);
  check(f32, 301);
}

TEST_P(AttentionMerge, IgnoresTheValuesOfAnEmptyPart) {
  EXPECT_THAT(merged({kNan}, {-HUGE_VAL}, 0, -HUGE_VAL), ElementsAre(0, -HUGE_VAL));
  EXPECT_TRUE(are_near(merged({kNan, 0, kNan}, {-HUGE_VAL, -HUGE_VAL, HUGE_VAL}, 7, 1), {7, 1}, 1e-6));
  EXPECT_THAT(merged({1}, {kNan}, 7, 1), Each(::testing::IsNan()));
}

TEST_P(AttentionMerge, TakesNaturalLogarithmsOfAnySize) {
  EXPECT_TRUE(are_near(merged({4}, {std::log(3)}, 0, 0), {3, std::log(4)}, 1e-6));
  EXPECT_TRUE(are_near(merged({4, 9}, {5000, -5000}, 2, 5000), {3, 5000 + std::log(2)}, 1e-6));
}

INSTANTIATE_TEST_SUITE_P(On, AttentionMerge, every_device(), name_of);

using GenericAttentionMerge = AttentionMerge;

TEST_P(GenericAttentionMerge, IsRightAtAnyWidth) {
  for (const int step : {1, 1, 8, 8}) check(bf16, odd_size(random, 600, step));
}

INSTANTIATE_TEST_SUITE_P(On, GenericAttentionMerge, generic_places(), name_of);

}  // namespace
}  // namespace kiln::test
