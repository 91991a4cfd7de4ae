// Grids, bases and normalisations, and what a plan refuses.
#include <cmath>
#include <numbers>

#include "runtime/ops/disco/basis.hpp"
#include "runtime/ops/disco/grid.hpp"
#include "runtime/ops/disco/table.hpp"
#include "tests/support/disco_golden.hpp"

namespace kiln::test {
namespace {

using core::disco::Basis;
using core::disco::Grid;
using std::numbers::pi;
using ::testing::DoubleNear;
using ::testing::Pointwise;

std::vector<double> dense(const kiln_disco_psi& psi) {
  const std::size_t points = static_cast<std::size_t>(psi.nlat_in) * psi.nlon_in;
  std::vector<double> values(points * psi.kernel_size * psi.nlat_out);
  for (std::size_t i = 0; i < psi.count; ++i)
    values.at((((psi.ker[i] * psi.nlat_out) + psi.row[i]) * points) + psi.col[i]) += psi.val[i];
  return values;
}

TEST(DiscoPsi, AgreesWithTorchHarmonics) {
  KILN_NEEDS_REFERENCE_DATA();
  for (const fs::path& path : golden_files("disco")) {
    SCOPED_TRACE(path);
    const DiscoGolden golden(path);
    for (const std::string side : {"in", "out"}) {
      const Grid grid = Grid::named(golden.word("grid_" + side), golden.integer("nlat_" + side));
      EXPECT_THAT(grid.colatitudes, Pointwise(DoubleNear(1e-12), golden.floats("colat_" + side)));
      EXPECT_THAT(grid.weights, Pointwise(DoubleNear(1e-12), golden.floats("quad_" + side)));
    }
    const DiscoPsi ours(golden.filter());
    ASSERT_EQ(ours.kernel_size, golden.integer("kernel_size"));
    const auto ker = golden.indices("psi_ker"), row = golden.indices("psi_row"),
               col = golden.indices("psi_col");
    const std::vector<double> values = golden.floats("psi_val");
    kiln_disco_psi theirs = static_cast<const kiln_disco_psi&>(ours);
    theirs.count = values.size(), theirs.ker = ker.data(), theirs.row = row.data(), theirs.col = col.data(),
    theirs.val = values.data();
    EXPECT_THAT(dense(ours), Pointwise(DoubleNear(1e-9 * std::ranges::max(values)), dense(theirs)));
  }
}

TEST(DiscoGrid, IntegratesPolynomialsUpToItsDegree) {
  for (const int rows : {2, 3, 10, 721}) {
    for (const auto& [name, degree] : {std::pair{"equiangular", rows - 1},
                                       {"legendre-gauss", (2 * rows) - 1},
                                       {"lobatto", (2 * rows) - 3}}) {
      const Grid grid = Grid::named(name, rows);
      EXPECT_TRUE(std::ranges::is_sorted(grid.colatitudes)) << name << rows;
      for (const int power : {0, degree / 2, degree - 1, degree}) {
        double sum = 0;
        for (int i = 0; i < rows; ++i)
          sum += grid.weights[i] * std::pow(std::cos(grid.colatitudes[i]), power);
        EXPECT_NEAR(sum, power % 2 == 0 ? 2.0 / (power + 1) : 0, 1e-11)
            << name << ' ' << rows << ' ' << power;
      }
    }
  }
}

// The integrals over the disc of each function times each.
std::vector<double> inner_products(const Basis& basis) {
  constexpr int kRings = 400, kSpokes = 32;
  std::vector<double> products(static_cast<std::size_t>(basis.size()) * basis.size());
  for (int point = 0; point < kRings * kSpokes; ++point) {
    const double radius = (point % kRings + 0.5) / kRings;
    const int spoke = point / kRings;
    std::vector<Basis::Term> terms;
    basis.evaluate(radius, 2 * pi * spoke / kSpokes, terms);
    for (const auto& [a, of_a] : terms) {
      for (const auto& [b, of_b] : terms)
        products[(a * basis.size()) + b] += of_a * of_b * radius * 2 * pi / (kRings * kSpokes);
    }
  }
  return products;
}

TEST(DiscoBasis, HasTheNormsThatItsNameSays) {
  const std::vector<double> zernike = inner_products(*Basis::named("zernike", 5, 0));
  ASSERT_EQ(zernike.size(), 15 * 15);
  for (std::size_t i = 0; i < zernike.size(); ++i) EXPECT_NEAR(zernike[i], i % 16 == 0 ? 1 : 0, 1e-3) << i;
  const std::vector<double> harmonic = inner_products(*Basis::named("harmonic", 2, 3));
  ASSERT_EQ(harmonic.size(), 6 * 6);
  for (std::size_t i = 0; i < harmonic.size(); i += 7) EXPECT_NEAR(harmonic[i], 1, 1e-3) << i;
}

TEST(DiscoBasis, HatsAddUpToOneWithinTheLastRing) {
  for (const auto& [across, around, size] : {std::tuple{5, 0, 3}, {5, 3, 7}, {4, 4, 8}, {6, 5, 15}}) {
    const auto basis = Basis::named("piecewise linear", across, around);
    EXPECT_EQ(basis->size(), size);
    for (const double radius : {0.01, 0.13, 0.37, 0.59}) {
      std::vector<Basis::Term> terms;
      basis->evaluate(radius, 10 * radius, terms);
      double sum = 0;
      for (const Basis::Term& term : terms) sum += term.value;
      EXPECT_NEAR(sum, 1, 1e-12) << across << ' ' << around << ' ' << radius;
    }
  }
}

// Of one function, for each row that a layer writes.
std::vector<double> row_sums(const DiscoFilter& filter, int function, bool of_sizes) {
  const DiscoPsi psi(filter);
  std::vector<double> sums(filter.transposed ? psi.nlat_in : psi.nlat_out);
  for (std::size_t i = 0; i < psi.count; ++i) {
    if (psi.ker[i] == function)
      sums[filter.transposed ? psi.col[i] / psi.nlon_in : psi.row[i]] +=
          of_sizes ? std::abs(psi.val[i]) : psi.val[i];
  }
  return sums;
}

TEST(DiscoPsi, IsNormalisedAsEachModeSays) {
  const auto filter = [](const std::string& basis, const std::string& mode, bool transposed = false) {
    return DiscoFilter{{90, 180, "legendre-gauss"}, {31, 60}, basis, {2}, mode, 0.4, transposed};
  };
  EXPECT_THAT(row_sums(filter("harmonic", "nodal"), 3, true), Each(DoubleNear(1, 1e-12)));
  EXPECT_THAT(row_sums(filter("harmonic", "nodal", true), 0, true), Each(DoubleNear(3, 1e-12)));
  EXPECT_THAT(row_sums(filter("harmonic", "modal"), 2, false), Each(DoubleNear(0, 1e-12)));
  EXPECT_THAT(row_sums(filter("harmonic", "modal"), 0, false), Each(DoubleNear(1, 1e-12)));
  double total = 0;
  for (const double sum : row_sums(filter("harmonic", "mean"), 1, true)) total += sum;
  EXPECT_NEAR(total, 31, 1e-10);
  // Zernike's first function is a constant, and a cap is that share of the sphere.
  const double constant = 1 / std::sqrt(pi), cap = (1 - std::cos(0.4)) / 2;
  EXPECT_THAT(row_sums(filter("zernike", "support"), 0, false), Each(DoubleNear(constant, 1e-12)));
  EXPECT_THAT(row_sums(filter("zernike", "none"), 0, false),
              Each(DoubleNear(constant * cap, 0.1 * constant * cap)));
  EXPECT_NEAR(row_sums(filter("zernike", "geometric"), 0, false)[9],
              row_sums(filter("zernike", "none"), 0, false)[9] * 2 / cap, 1e-12);
}

TEST(DiscoPsi, HoldsEachPointOnceWhenTheFilterCoversTheSphere) {
  for (const int longitudes : {1, 7, 8})
    EXPECT_EQ(DiscoPsi({{5, longitudes}, {3, longitudes}, "morlet", {1}, "none", 4.0}).count,
              3 * 5 * longitudes);
}

TEST(DiscoPsi, CountsOnlyTheHatsThatCoverAPointAgainstItsLimit) {
  const DiscoPsi psi({{34, 64}, {34, 64}, "piecewise linear", {64, 32}, "none", 4.0});
  EXPECT_EQ(psi.kernel_size, 1024);
  EXPECT_NEAR(static_cast<double>(psi.count) / (34 * 34 * 64), 4, 0.5);
}

TEST(DiscoPsi, NamesWhatIsWrongWithAFilter) {
  const auto refusal = [](const auto& spoil) {
    DiscoFilter filter{.in = {9, 16}, .out = {9, 16}, .kernel_shape = {3}};
    spoil(filter);
    return error_of([&] { const DiscoPsi psi(filter); });
  };
  EXPECT_THAT(refusal([](DiscoFilter& it) { it.out.nlon = 6; }),
              mentions("nlon_out (6) must divide nlon_in (16)"));
  EXPECT_THAT(refusal([](DiscoFilter& it) { it.out.nlon = 0; }), mentions("nlon_out is 0"));
  EXPECT_THAT(refusal([](DiscoFilter& it) { it.in.nlat = 1; }), mentions("equiangular", "2 rows"));
  EXPECT_THAT(refusal([](DiscoFilter& it) { it.in.rows = "lobato"; }),
              mentions("unknown grid 'lobato'; did you mean 'lobatto'"));
  EXPECT_THAT(refusal([](DiscoFilter& it) { it.basis = "bessel"; }),
              mentions("unknown basis 'bessel'", "zernike"));
  EXPECT_THAT(refusal([](DiscoFilter& it) { it.norm_mode = ""; }), mentions("unknown norm_mode"));
  EXPECT_THAT(refusal([](DiscoFilter& it) { it.kernel_shape = {0}; }), mentions("kernel_shape (0, 0)"));
  EXPECT_THAT(refusal([](DiscoFilter& it) { it.kernel_shape = {INT32_MAX, INT32_MAX}; }),
              mentions("over 1024 functions"));
  for (const double cutoff : {0.0, -1.0, std::nan("")})
    EXPECT_THAT(refusal([&](DiscoFilter& it) { it.theta_cutoff = cutoff; }),
                mentions("theta_cutoff", "positive"));
  EXPECT_THAT(refusal([](DiscoFilter& it) { it.in = it.out = {721, 1440}, it.theta_cutoff = 2; }),
              mentions("over 67108864 entries"));
}

TEST(DiscoPlan, NamesWhatIsWrongWithAPsi) {
  const Runtime runtime;
  const auto refusal = [&](std::int32_t ker, std::int32_t row, std::int32_t col, double value,
                           DType dtype = f32) {
    const kiln_disco_psi psi{sizeof(psi), 2, 3, 8, 4, 4, 1, &ker, &row, &col, &value};
    return error_of([&] { const DiscoPlan plan(runtime, psi, Device::cpu(), dtype); });
  };
  EXPECT_THAT(refusal(2, 0, 0, 1), mentions("psi_ker[0] is 2", "kernel_size (2)"));
  EXPECT_THAT(refusal(0, -1, 0, 1), mentions("psi_row[0] is -1"));
  EXPECT_THAT(refusal(0, 0, 24, 1), mentions("psi_col[0] is 24", "nlat_in * nlon_in (24)"));
  EXPECT_THAT(refusal(0, 0, 0, 1e300), mentions("psi_val[0]", "finite"));
  EXPECT_THAT(refusal(0, 0, 0, 3.4e38, bf16), mentions("too large"));
  EXPECT_THAT(refusal(0, 0, 0, 1, f64), mentions("bf16, f16 or f32", "f64"));
}

TEST(DiscoTable, PutsThePolesFirstAndKeepsShortArcsWhole) {
  const core::disco::Table table(DiscoPsi({{128, 720}, {128, 720}, "morlet", {2}, "none", 0.026}),
                                 core::disco::Direction::kForward, core::dtype_named("f32"));
  const auto integers = [&](const std::string& name) {
    const std::string& bytes = table.tensors.at(name).bytes;
    return std::span(reinterpret_cast<const std::int32_t*>(bytes.data()), bytes.size() / 4);
  };
  ASSERT_EQ(table.heavy_groups, 2);
  EXPECT_THAT(integers("group_order").first(4), ::testing::UnorderedElementsAre(0, 63, 1, 2));
  EXPECT_EQ(integers("group_order")[2], 1);
  // Two output rows at the equator read four input rows, each around longitude 0.
  EXPECT_EQ(integers("group_offsets")[33] - integers("group_offsets")[32], 4);
}

}  // namespace
}  // namespace kiln::test
