#include "runtime/ops/disco/grid.hpp"

#include <cmath>
#include <numbers>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core::disco {
namespace {

using std::numbers::pi;

struct Node {
  double colatitude;
  double weight;
};

// Legendre's polynomial of that degree, and the one before it.
struct Legendre {
  Legendre(int degree, double x) {
    for (int n = 1; n <= degree; ++n)
      before = std::exchange(value, ((((2 * n) - 1) * x * value) - ((n - 1) * before)) / n);
  }

  double value = 1;
  double before = 0;
};

template <class Correction>
double refined(double x, const Correction& correction) {
  constexpr int kMostSteps = 20;
  for (int step = 0; step < kMostSteps; ++step) {
    const double change = correction(x);
    x -= change;
    if (std::abs(change) < 1e-15) break;
  }
  return x;
}

// Clenshaw and Curtis's rule.
Node equiangular_node(int row, int rows) {
  const int steps = rows - 1;
  const double colatitude = pi * row / steps;
  double sum = 1;
  for (int l = 1; 2 * l <= steps; ++l)
    sum -= (2 * l == steps ? 1 : 2) * std::cos(2 * l * colatitude) / ((4.0 * l * l) - 1);
  return {colatitude, (row == 0 ? 1 : 2) * sum / steps};
}

Node gauss_node(int row, int rows) {
  const auto slope_at = [&](double x, const Legendre& at) {
    return rows * (at.before - (x * at.value)) / (1 - (x * x));
  };
  const double root = refined(std::cos(pi * (row + 0.75) / (rows + 0.5)), [&](double x) {
    const Legendre at(rows, x);
    return at.value / slope_at(x, at);
  });
  const double slope = slope_at(root, Legendre(rows, root));
  return {std::acos(root), 2 / ((1 - (root * root)) * slope * slope)};
}

Node lobatto_node(int row, int rows) {
  const double root = refined(std::cos(pi * row / (rows - 1)), [&](double x) {
    const Legendre at(rows - 1, x);
    return ((x * at.value) - at.before) / (rows * at.value);
  });
  const double value = Legendre(rows - 1, root).value;
  return {std::acos(root), 2 / (rows * (rows - 1.0) * value * value)};
}

}  // namespace

Grid Grid::named(std::string_view name, int rows) {
  const auto node = name == "equiangular"      ? equiangular_node
                    : name == "legendre-gauss" ? gauss_node
                    : name == "lobatto"        ? lobatto_node
                                               : nullptr;
  if (node == nullptr)
    fail(KILN_INVALID_ARGUMENT, "unknown grid '{}'; {}", name,
         suggest(name, {"equiangular", "legendre-gauss", "lobatto"}));
  if (node != gauss_node && rows < 2)
    fail(KILN_INVALID_ARGUMENT, "the grid '{}' has both poles, and so needs at least 2 rows", name);
  Grid grid{std::vector<double>(rows), std::vector<double>(rows)};
  for (int north = 0, south = rows - 1; north <= south; ++north, --south) {
    const auto [colatitude, weight] = node(north, rows);
    grid.colatitudes[south] = pi - colatitude, grid.colatitudes[north] = colatitude;
    grid.weights[south] = grid.weights[north] = weight;
  }
  return grid;
}

}  // namespace kiln::core::disco
