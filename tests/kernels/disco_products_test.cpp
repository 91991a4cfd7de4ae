// The DISCO layer's two matrix products by themselves. The layer's tests cannot ask for `mma`, which the
// contractions lack.
#include "tests/kernels/disco_fixture.hpp"

namespace kiln::test {
namespace {

using DiscoProducts = DiscoFixture;

TEST_P(DiscoProducts, AreRightOverRaggedTiles) {
  constexpr std::int64_t kBatch = 2, kGroups = 2, kFunctions = 3, kPoints = 136;
  for (const auto& [plains, spreads, dtype] : {std::tuple(70L, 45L, bf16), {5L, 3L, f16}}) {
    const Shape of_plain{kBatch, kGroups, plains, kPoints},
        of_spread{kBatch, kGroups, spreads * kFunctions, kPoints};
    const Shape of_weights{kGroups, plains, spreads, kFunctions};
    const Numbers plain = numbers_for(of_plain), spread = numbers_for(of_spread),
                  weights = numbers_for(of_weights);
    Numbers mixed(plain.size()), gradient(weights.size());
    for (std::int64_t i = 0; i < std::ssize(plain); ++i) {
      const std::int64_t row = i / kPoints, terms = spreads * kFunctions;
      for (std::int64_t term = 0; term < terms; ++term) {
        const double value = spread[(((row / plains * terms) + term) * kPoints) + (i % kPoints)];
        mixed[i] += weights[(row % (kGroups * plains) * terms) + term] * value;
        gradient[(row % (kGroups * plains) * terms) + term] += plain[i] * value;
      }
    }
    const auto call = [&](const char* module, const Field& first, const Field& second, const Field& result) {
      const Op op = op_for(module);
      const std::vector<Arg> args{first.tensor(), second.tensor(), result.tensor()};
      const Buffer workspace = poisoned(u8, {static_cast<std::int64_t>(op.query(args).workspace_bytes)});
      op(args, nullptr, workspace.as_workspace());
      return result.read();
    };
    const Field from(device, dtype, of_spread, spread, {8});
    expect_close(call("disco_mix", from, Field(device, dtype, of_weights, weights),
                      Field(device, dtype, of_plain, {}, {8})),
                 mixed, dtype);
    expect_close(call("disco_weight_gradient", Field(device, dtype, of_plain, plain, {16}), from,
                      Field(device, dtype, of_weights)),
                 gradient, dtype);
  }
}

INSTANTIATE_TEST_SUITE_P(On, DiscoProducts,
                         ::testing::Values(Place{"cpu:wave64", "mma"}, Place{"cpu:sm_90a", "mma"},
                                           Place{"cuda", "mma"}, Place{"hip", "mma"}),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Generic, DiscoProducts, generic_places(/*with_hopper=*/true), name_of);

}  // namespace
}  // namespace kiln::test
