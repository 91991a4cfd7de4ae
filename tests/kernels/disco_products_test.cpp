// The DISCO layer's two matrix products by themselves. The layer's tests cannot ask for `mma`, which the
// contractions lack.
#include "tests/kernels/disco_fixture.hpp"

namespace kiln::test {
namespace {

class DiscoProducts : public DiscoFixture {
 protected:
  // Calls `compare(got, wanted)` for each product.
  template <class Draw, class Compare>
  void check(std::int64_t plains, std::int64_t spreads, std::int64_t points, DType dtype, Draw draw,
             Compare compare) {
    constexpr std::int64_t kBatch = 2, kGroups = 2, kFunctions = 3;
    const Shape of_plain{kBatch, kGroups, plains, points},
        of_spread{kBatch, kGroups, spreads * kFunctions, points};
    const Shape of_weights{kGroups, plains, spreads, kFunctions};
    const Numbers plain = draw(of_plain), spread = draw(of_spread), weights = draw(of_weights);
    Numbers mixed(plain.size()), gradient(weights.size());
    for (std::int64_t i = 0; i < std::ssize(plain); ++i) {
      const std::int64_t row = i / points, terms = spreads * kFunctions;
      for (std::int64_t term = 0; term < terms; ++term) {
        const double value = spread[(((row / plains * terms) + term) * points) + (i % points)];
        mixed[i] += weights[(row % (kGroups * plains) * terms) + term] * value;
        gradient[(row % (kGroups * plains) * terms) + term] += plain[i] * value;
      }
    }
    const Field from(device, dtype, of_spread, spread, {8});
    compare(call("disco_mix", from, Field(device, dtype, of_weights, weights),
                 Field(device, dtype, of_plain, {}, {8})),
            mixed);
    compare(call("disco_weight_gradient", Field(device, dtype, of_plain, plain, {16}), from,
                 Field(device, dtype, of_weights)),
            gradient);
  }

 private:
  Numbers call(const char* module, const Field& first, const Field& second, const Field& result) {
    const Op op = op_for(module);
    const std::vector<Arg> args{first.tensor(), second.tensor(), result.tensor()};
    const Buffer workspace = poisoned(u8, {static_cast<std::int64_t>(op.query(args).workspace_bytes)});
    op(args, nullptr, workspace.as_workspace());
    return result.read();
  }
};

TEST_P(DiscoProducts, AreRightOverRaggedTiles) {
  for (const auto& [plains, spreads, type] : {std::tuple(70L, 45L, bf16), {5L, 3L, f16}}) {
    check(
        plains, spreads, 136, type, [&](const Shape& shape) { return numbers_for(shape); },
        [dtype = type](const Numbers& got, const Numbers& wanted) { expect_close(got, wanted, dtype); });
  }
}

using DiscoFloatProducts = DiscoProducts;

// The numbers use all of their bits. They are positive, so that errors of one sign would add up.
TEST_P(DiscoFloatProducts, HaveTheAccuracyOfF32) {
  const auto draw = [&](const Shape& shape) {
    Numbers numbers = numbers_for(shape);
    for (double& number : numbers) number = std::uniform_real_distribution(0.0F, 1.0F)(random);
    return numbers;
  };
  check(on_gpu() ? 150 : 70, on_gpu() ? 901 : 45, on_gpu() ? 1096 : 136, f32, draw,
        [](const Numbers& got, const Numbers& wanted) { EXPECT_LT(relative_error(got, wanted), 5e-7); });
}

// These have fewer steps than the pipeline has stages.
TEST_P(DiscoFloatProducts, TakeShortSums) {
  for (const auto& [spreads, points] : {std::pair(3L, 24L), {6L, 40L}}) {
    check(
        70, spreads, points, f32, [&](const Shape& shape) { return numbers_for(shape); },
        [](const Numbers& got, const Numbers& wanted) { expect_close(got, wanted, f32); });
  }
}

// Small whole numbers have thirds that are zero, and sums that are exact.
TEST_P(DiscoFloatProducts, PassOnInfinitiesAndNans) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto draw = [&](const Shape& shape) {
    Numbers numbers = numbers_for(shape);
    for (double& number : numbers) number = std::uniform_int_distribution(-4, 4)(random);
    for (const double odd : {kInfinity, kInfinity, -kInfinity, std::nan("")})
      numbers[random() % numbers.size()] = odd;
    return numbers;
  };
  check(70, 45, 136, f32, draw, [&](const Numbers& got, const Numbers& wanted) {
    EXPECT_THAT(wanted, ::testing::IsSupersetOf({kInfinity, -kInfinity}));
    for (std::size_t i = 0; i < got.size(); ++i)
      ASSERT_THAT(got[i], ::testing::NanSensitiveDoubleEq(wanted[i])) << i;
  });
}

INSTANTIATE_TEST_SUITE_P(On, DiscoFloatProducts,
                         ::testing::Values(Place{"cpu:sm_90a", "hopper_f32"}, Place{"cuda", "hopper_f32"}),
                         name_of);
INSTANTIATE_TEST_SUITE_P(On, DiscoProducts,
                         ::testing::Values(Place{"cpu:wave64", "mma"}, Place{"cpu:sm_90a", "mma"},
                                           Place{"cuda", "mma"}, Place{"hip", "mma"}),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Generic, DiscoProducts, generic_places(/*with_hopper=*/true), name_of);

}  // namespace
}  // namespace kiln::test
