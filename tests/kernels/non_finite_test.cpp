// NaN and infinity go where plain arithmetic sends them. The operators that the manual gives other rules,
// such as the samplers, are held to those in their own tests.
#include <cmath>
#include <kiln/ops/gemm.hpp>
#include <kiln/ops/moe.hpp>
#include <kiln/ops/rmsnorm.hpp>
#include <kiln/ops/sample.hpp>

#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

using ::testing::IsNan;
using NonFinite = OnDevice;

TEST_P(NonFinite, ANanSpoilsItsWholeRowOfRmsnorm) {
  const Matrix x(device, f32, {{1, kNan, 1, 1}, {1, HUGE_VAL, 1, 1}, {2, 2, 2, 2}}), y(device, f32, 3, 4);
  rmsnorm(runtime, x, y, {.epsilon = 0});
  EXPECT_THAT(y.rows()[0], Each(IsNan()));
  EXPECT_THAT(y.rows()[1], ElementsAre(0, IsNan(), 0, 0));
  EXPECT_TRUE(are_near(y.rows()[2], Numbers(4, 1), 1e-6));

  const Matrix narrow(device, f8_e4m3, Rows(3, Numbers(4)));
  const Buffer scales = upload(f32, std::vector<float>(3));
  rmsnorm(runtime, x, narrow, {.scales = &scales});
  EXPECT_THAT(narrow.rows(), ElementsAre(Each(IsNan()), Each(IsNan()), Each(448)));
  EXPECT_THAT(scales.download<float>(), ElementsAre(IsNan(), IsNan(), ::testing::Gt(0)));
}

TEST_P(NonFinite, StaysInItsRowOrColumnOfAProduct) {
  for (const DType dtype : {bf16, f32}) {
    Rows a(3, Numbers(72, 1)), w(8, Numbers(72, 1));
    a[0][71] = kNan, a[1][3] = HUGE_VAL, w[1][3] = 0, w[2][3] = -1, w[3][0] = kNan;
    const Matrix y(device, f32, Rows(3, Numbers(8)));
    const Buffer bias = upload(f32, std::vector<float>{0, 0, 0, 0, NAN, -INFINITY, 0, 0});
    gemm(runtime, Matrix(device, dtype, a), Matrix(device, dtype, w), y,
         {.bias = &bias, .activation = Activation::kRelu});
    EXPECT_THAT(y.rows()[0], Each(IsNan()));
    EXPECT_THAT(y.rows()[1],
                ElementsAre(HUGE_VAL, IsNan(), 0, IsNan(), IsNan(), IsNan(), HUGE_VAL, HUGE_VAL));
    EXPECT_THAT(y.rows()[2], ElementsAre(72, 71, 70, IsNan(), IsNan(), 0, 72, 72));
    for (const Activation activation : {Activation::kGelu, Activation::kSilu}) {
      gemm(runtime, Matrix(device, dtype, a), Matrix(device, dtype, w), y, {.activation = activation});
      EXPECT_THAT(y.rows()[0], Each(IsNan()));
    }
  }
}

TEST_P(NonFinite, NoiseThatIsNanOrInfiniteLosesItsRace) {
  const Buffer tokens = poisoned(i32, {2});
  sample_with_noise(runtime, Matrix(device, f32, Rows(2, {9, 0})),
                    Matrix(device, f32, {{kNan, 1}, {HUGE_VAL, 1}}), tokens);
  EXPECT_THAT(tokens.download<int>(), ElementsAre(1, 1));
}

TEST_P(NonFinite, RoutingWeightsAreSortedAsTheyAre) {
  const Matrix ids(device, i32, {{1, 0}}), weights(device, f32, {{kNan, -HUGE_VAL}});
  const Buffer entries = poisoned(i32, {2}), blocks = poisoned(i32, {2}), totals = poisoned(i32, {2});
  const Buffer sorted = upload(f32, std::vector<float>(2));
  moe_sort(runtime, ids, 2, entries, blocks, totals,
           {.block_size = 1, .weights = &weights, .sorted_weights = &sorted});
  EXPECT_THAT(sorted.download<float>(), ElementsAre(-INFINITY, IsNan()));
}

INSTANTIATE_TEST_SUITE_P(On, NonFinite, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
