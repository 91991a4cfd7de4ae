// Each variant of DISCO's contraction and its adjoint, against f64 and against torch-harmonics.
#include <cmath>
#include <numeric>
#include <thread>

#include "tests/kernels/disco_fixture.hpp"
#include "tests/support/disco_golden.hpp"

namespace kiln::test {
namespace {

// Entries anywhere, in any order, some of them twice. The last output row and input row have none.
struct ScatteredPsi : kiln_disco_psi {
  ScatteredPsi(std::mt19937_64& random, int functions, const SphereGrid& in, const SphereGrid& out,
               std::size_t entries)
      : kiln_disco_psi{} {
    for (std::size_t i = 0; i < entries; ++i) {
      const bool repeats = i % 5 == 4;
      kers.push_back(repeats ? kers[i / 2] : static_cast<int>(random() % functions));
      rows.push_back(repeats ? rows[i / 2] : static_cast<int>(random() % (out.nlat - 1)));
      cols.push_back(repeats ? cols[i / 2]
                             : static_cast<int>(random() % ((in.nlat - 1) * std::uint64_t{1} * in.nlon)));
    }
    values = normal_numbers(random, entries);
    static_cast<kiln_disco_psi&>(*this) = {sizeof(kiln_disco_psi),
                                           functions,
                                           in.nlat,
                                           in.nlon,
                                           out.nlat,
                                           out.nlon,
                                           entries,
                                           kers.data(),
                                           rows.data(),
                                           cols.data(),
                                           values.data()};
  }

  std::vector<std::int32_t> kers, rows, cols;
  Numbers values;
};

struct Setting {
  std::int64_t batch = 1;
  std::int64_t channels = 3;
  Gaps gaps{};
  std::vector<kiln_param> params{};
};

class Disco : public DiscoFixture {
 protected:
  static Shape fine_shape(const kiln_disco_psi& psi, const Setting& setting) {
    return {setting.batch, setting.channels, psi.nlat_in, psi.nlon_in};
  }

  static Shape spread_shape(const kiln_disco_psi& psi, const Setting& setting) {
    return {setting.batch, setting.channels, psi.kernel_size, psi.nlat_out, psi.nlon_out};
  }

  // The shapes give the direction.
  Numbers run(const DiscoPlan& plan, DType dtype, const Shape& from_shape, const Numbers& values,
              const Shape& to_shape, const Setting& setting = {}) {
    const Field from(device, dtype, from_shape, values, setting.gaps),
        to(device, dtype, to_shape, {}, setting.gaps);
    const bool is_forward = from_shape.size() < to_shape.size();
    if (setting.params.empty() && !GetParam().is_generic)
      (is_forward ? disco_contract : disco_contract_adjoint)(plan, from.tensor(), to.tensor(), nullptr);
    else
      op_for(is_forward ? "disco_contract" : "disco_contract_adjoint",
             setting.params)(plan.args(from.tensor(), to.tensor()));
    return to.read();
  }

  void check(const kiln_disco_psi& psi, DType dtype, const Setting& setting = {}) {
    SCOPED_TRACE(fmt::format("{} functions, {} x {} to {} x {}, {} bits", psi.kernel_size, psi.nlat_in,
                             psi.nlon_in, psi.nlat_out, psi.nlon_out, dtype.bits));
    const DiscoPlan plan = plan_for(psi, dtype);
    const Shape fine = fine_shape(psi, setting), spread = spread_shape(psi, setting);
    const Numbers x = numbers_for(fine), grad_y = numbers_for(spread);
    expect_close(run(plan, dtype, fine, x, spread, setting), contracted(psi, x), dtype);
    expect_close(run(plan, dtype, spread, grad_y, fine, setting), contracted_by_adjoint(psi, grad_y), dtype);
  }

  void check_each_type(const kiln_disco_psi& psi, const Setting& setting = {}) {
    for (const DType dtype : types()) check(psi, dtype, setting);
  }

  // Tests share its sizes, and so its kernels.
  const DiscoFilter usual{{10, 72}, {9, 72, "legendre-gauss"}, "harmonic", {1, 3}, "mean", 0.5};
};

TEST_P(Disco, GivesTorchHarmonicsResults) {
  KILN_NEEDS_REFERENCE_DATA();
  for (const fs::path& path : golden_files("disco")) {
    SCOPED_TRACE(path);
    const DiscoGolden golden(path);
    if (on_hopper() && golden.integer("nlon_out") % 8 != 0) continue;
    const DType dtype = types().front();
    const DiscoPlan plan = plan_for(DiscoPsi(golden.filter()), dtype);
    for (const auto& [from, to] : {std::pair{"x", "y"}, {"grad_y", "grad_x"}})
      expect_close(run(plan, dtype, golden.shape(from), golden.floats(from), golden.shape(to)),
                   golden.floats(to), dtype);
  }
}

TEST_P(Disco, TakesAnyNumberOfChannelsInBatchesWithGaps) {
  check_each_type(DiscoPsi(usual), {.channels = 1});
  check_each_type(DiscoPsi(usual), {.batch = 3, .channels = 7, .gaps = {8, 16}});
}

TEST_P(Disco, KeepsANanInItsChannelAndHidesNone) {
  const DiscoPsi filter(usual);
  const kiln_disco_psi& psi = filter;
  const Setting setting{.channels = 2};
  const Shape fine = fine_shape(psi, setting), spread = spread_shape(psi, setting);
  const DType dtype = types().front();
  const DiscoPlan plan = plan_for(psi, dtype);
  for (const bool is_forward : {true, false}) {
    Numbers values = numbers_for(is_forward ? fine : spread);
    values[300] = std::nan("");
    const Numbers got =
        is_forward ? run(plan, dtype, fine, values, spread) : run(plan, dtype, spread, values, fine);
    const Numbers wanted = is_forward ? contracted(psi, values) : contracted_by_adjoint(psi, values);
    const auto is_nan = [](double value) { return std::isnan(value); };
    ASSERT_TRUE(std::ranges::any_of(wanted, is_nan));
    for (std::size_t i = 0; i < got.size(); ++i) ASSERT_TRUE(is_nan(got[i]) || !is_nan(wanted[i])) << i;
    EXPECT_TRUE(std::none_of(got.begin() + (std::ssize(got) / 2), got.end(), is_nan));
  }
}

TEST_P(Disco, TakesEachStride) {
  for (const int stride : {2, 3, 4})
    check(DiscoPsi({{9, 24 * stride}, {5, 24}, "zernike", {2}, "nodal", 0.7}), types().front());
}

TEST_P(Disco, TakesAnySizeAndAlignmentOrSaysWhyNot) {
  const DiscoPsi odd({{6, 35}, {5, 7}, "piecewise linear", {3, 2}, "nodal", 0.9});
  if (on_hopper()) {
    EXPECT_THAT(error_of([&] { check(odd, bf16); }), mentions("ALIGNED_TO"));
    return;
  }
  check(odd, f16);
  check(DiscoPsi(usual), f32, {.gaps = {1, 1}});
  check(DiscoPsi({{4, 3}, {3, 1}, "morlet", {1}, "none", 2.0}), f32);
}

TEST_P(Disco, TakesACallersEntriesInAnyOrderWithRepeatsAndEmptyRows) {
  for (const std::size_t entries : {0, 1, 40, 900})
    check(ScatteredPsi(random, 3, {6, 72}, {7, 72}, entries), types().front());
}

TEST_P(Disco, SharesOutThePolesLongRows) {
  const DiscoPsi psi({{72, 328}, {72, 328}, "morlet", {1, 2}, "nodal", 0.09});
  const DiscoPlan plan = plan_for(psi, f32);
  const Tensor fine(nullptr, device, f32, {0, 0, 0, 0}), spread(nullptr, device, f32, {0, 0, 0, 0, 0});
  const std::size_t heavy_groups = runtime.op("disco_contract").position("heavy_groups");
  ASSERT_GT(plan.args(fine, spread).at(heavy_groups).value.i, 0);
  ASSERT_GT(plan.args(spread, fine).at(heavy_groups).value.i, 0);
  check(psi, types().front(), {.channels = 2});
}

TEST_P(Disco, KeepsAPsiThatIsTooSmallForF16) {
  ScatteredPsi psi(random, 3, {6, 72}, {7, 72}, 300);
  for (double& value : psi.values) value *= 0x1p-24;
  Numbers x = numbers_for(fine_shape(psi, {}));
  for (double& value : x) value *= 0x1p13;
  expect_close(run(plan_for(psi, f16), f16, fine_shape(psi, {}), x, spread_shape(psi, {})),
               contracted(psi, x), f16);
}

TEST_P(Disco, GivesTheSameResultsWithOtherParameters) {
  const std::vector<kiln_param> hopper{{"TILE", 192}, {"STAGES", 2}, {"BAND", 8}},
      portable{{"CHANNELS", 2}, {"THREADS", 256}, {"BAND", 8}};
  check(DiscoPsi({{4, 400}, {3, 200}, "morlet", {1}, "nodal", 0.6}), types().front(),
        {.channels = 41, .params = on_hopper() ? hopper : portable});
}

using DiscoOnHopper = Disco;

TEST_P(DiscoOnHopper, SharesOutSegmentsAmongWarpgroups) {
  for (const std::int64_t splits : {1, 4}) check(DiscoPsi(usual), bf16, {.params = {{"SPLITS", splits}}});
  check(ScatteredPsi(random, 3, {6, 72}, {7, 72}, 9), bf16, {.params = {{"SPLITS", 4}}});
}

TEST_P(DiscoOnHopper, TakesAShortLastTile) {
  for (const auto& [stride, columns, tile, splits] :
       {std::tuple(1, 296, 192, 1), {3, 136, 128, 2}, {4, 136, 128, 1}}) {
    check(ScatteredPsi(random, 3, {3, stride * columns}, {2, columns}, 30), bf16,
          {.params = {{"TILE", tile}, {"SPLITS", splits}}});
  }
}

// There are so many blocks that each takes several tiles of a row, though the last of a row takes fewer.
// The last tile is short.
TEST_P(DiscoOnHopper, GivesABlockARunOfTiles) {
  const int channels = (24 * device.info().multiprocessors) + 3;
  check(ScatteredPsi(random, 3, {3, 520}, {11, 520}, 12), bf16,
        {.channels = channels, .params = {{"TILE", 128}}});
}

TEST_P(Disco, ForwardAndAdjointAreAdjoint) {
  const DType dtype = types().front();
  for (int round = 0; round < 8; ++round) {
    const auto rows = [&] { return 2 + static_cast<int>(random() % 9); };
    const ScatteredPsi psi(random, 3, {rows(), 72}, {rows(), 72}, 1 + (random() % 200));
    const DiscoPlan plan = plan_for(psi, dtype);
    const Shape fine = fine_shape(psi, {}), spread = spread_shape(psi, {});
    const Numbers x = numbers_for(fine), y = run(plan, dtype, fine, x, spread),
                  back = run(plan, dtype, spread, y, fine);
    const double ratio = std::inner_product(x.begin(), x.end(), back.begin(), 0.0) /
                         std::inner_product(y.begin(), y.end(), y.begin(), 0.0);
    EXPECT_NEAR(ratio, 1, dtype.bits == 32 ? 1e-6 : 1e-3) << round;
  }
}

TEST_P(Disco, RepeatsBitForBitFromManyThreads) {
  const DiscoPsi psi(usual);
  const DType dtype = types().front();
  const DiscoPlan plan = plan_for(psi, dtype);
  const Numbers grad_y = numbers_for(spread_shape(psi, {}));
  std::vector<Numbers> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Numbers& result : results)
      threads.emplace_back(
          [&] { result = run(plan, dtype, spread_shape(psi, {}), grad_y, fine_shape(psi, {})); });
  }
  EXPECT_THAT(results, Each(results.front()));
}

TEST_P(Disco, StaysInBoundsWhateverTheTableHolds) {
  const DiscoPsi psi(usual);
  const DType dtype = types().front();
  const DiscoPlan plan = plan_for(psi, dtype);
  const Field x(device, dtype, fine_shape(psi, {}), numbers_for(fine_shape(psi, {})), {8, 8});
  const Field y(device, dtype, spread_shape(psi, {}), Numbers(numbers_for(spread_shape(psi, {})).size()),
                {8, 8});
  std::vector<Arg> args = plan.args(x.tensor(), y.tensor());
  const Op op = runtime.op("disco_contract", {GetParam().variant});
  std::vector<Buffer> spoilt;
  spoilt.reserve(4);
  for (const char* name : {"group_offsets", "segment_rows", "segment_spans", "group_order"}) {
    const kiln_tensor& given = *args[op.position(name)].value.tensor;
    Buffer& buffer = spoilt.emplace_back(device, i32, std::span(given.shape, given.ndim));
    std::vector<std::uint32_t> words(buffer.bytes() / 4);
    for (std::uint32_t& word : words) word = static_cast<std::uint32_t>(random()) >> (random() % 32);
    buffer.upload(words);
    args[op.position(name)] = buffer;
  }
  op(args);
  EXPECT_THAT(y.read(), Each(::testing::DoubleNear(0, 1e3)));
}

TEST_P(Disco, NamesATensorThatDoesNotFitThePlan) {
  const DiscoPlan plan = plan_for(DiscoPsi(usual), bf16);
  const auto refusal = [&](DType dtype, const Shape& x, const Shape& y) {
    return error_of([&] { disco_contract(plan, Buffer(device, dtype, x), Buffer(device, dtype, y)); });
  };
  EXPECT_THAT(refusal(bf16, {1, 2, 11, 72}, {1, 2, 3, 9, 72}),
              mentions("'x' has shape [1, 2, 11, 72]", "plan", "[any, any, 10, 72]"));
  EXPECT_THAT(refusal(bf16, {1, 2, 10, 72}, {1, 2, 9, 3, 72}), mentions("'y' has shape", "[1, 2, 3, 9, 72]"));
  EXPECT_THAT(refusal(f32, {1, 2, 10, 72}, {1, 2, 3, 9, 72}),
              mentions("'x' has type f32", "plan is for bf16"));
  const Tensor elsewhere(nullptr, Device::cuda(7), bf16, {0, 2, 3, 9, 72});
  EXPECT_THAT(error_of([&] { disco_contract_adjoint(plan, elsewhere, elsewhere); }),
              mentions("'grad_y' is on cuda:7"));
}

INSTANTIATE_TEST_SUITE_P(On, Disco, ::testing::ValuesIn(disco_places()), name_of);
INSTANTIATE_TEST_SUITE_P(On, DiscoOnHopper,
                         ::testing::Values(Place{"cpu:sm_90a", "hopper"}, Place{"cuda", "hopper"}), name_of);
INSTANTIATE_TEST_SUITE_P(InWavesOf64, Disco, ::testing::Values(Place{"cpu:wave64", "portable"}), name_of);

using GenericDisco = Disco;

TEST_P(GenericDisco, IsRightOnAnyGridWithAnyStride) {
  for (const int stride : {1, 2, 3, 5}) {
    const int columns = odd_size(random, stride == 3 ? 8 : 60);
    check(ScatteredPsi(random, odd_size(random, 8), {7, stride * columns}, {5, columns}, 400), f32,
          {.batch = 2, .gaps = {1, 1}});
  }
  check(DiscoPsi(usual), f32);
}

INSTANTIATE_TEST_SUITE_P(On, GenericDisco, generic_places(), name_of);

}  // namespace
}  // namespace kiln::test
