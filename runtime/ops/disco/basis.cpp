#include "runtime/ops/disco/basis.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/ops/disco/psi.hpp"

namespace kiln::core::disco {
namespace {

using std::numbers::pi;

// Hats, on rings and around them. With an odd number across the disc, the first is at the centre.
class PiecewiseLinear : public Basis {
 public:
  PiecewiseLinear(int across, int around) : across_(across), around_(around) {}

  int size() const override { return (across_ / 2 * around_) + centres(); }
  int terms_at_most_points() const override { return std::min(size(), 4); }
  bool is_isotropic(int function) const override { return around_ == 1 || function < centres(); }

  void evaluate(double radius, double angle, std::vector<Term>& terms) const override {
    for (int function = 0; function < size(); ++function) {
      const std::optional<double> near = hat(function, radius, angle);
      // An innermost hat reaches through the centre.
      const std::optional<double> far =
          centres() == 0 && around_ > 1 ? hat(function, -radius, angle + pi) : std::nullopt;
      if (near || far) terms.push_back({function, near.value_or(0) + far.value_or(0)});
    }
  }

 private:
  int centres() const { return across_ % 2; }

  std::optional<double> hat(int function, double radius, double angle) const {
    const double depth = 2.0 / (across_ + 1), width = 2 * pi / around_;
    const int ring = (function - centres()) / around_, place = (function - centres()) % around_;
    const double peak = function < centres() ? 0 : (ring + (centres() == 1 ? 1 : 0.5)) * depth;
    const double outward = std::abs(radius - peak) / depth;
    if (outward > 1) return std::nullopt;
    const double sideways =
        is_isotropic(function) ? 0 : std::abs(std::remainder(angle - ((place * width) - pi), 2 * pi)) / width;
    if (sideways > 1) return std::nullopt;
    return (1 - outward) * (1 - sideways);
  }

  int across_;
  int around_;
};

// Products of sines and cosines along two axes, under a Hann window.
class WindowedWaves : public Basis {
 public:
  WindowedWaves(int along_x, int along_y, bool is_normalised)
      : along_x_(along_x), along_y_(along_y), norms_(static_cast<std::size_t>(along_x) * along_y, 1) {
    if (is_normalised) norms_ = measured_norms();
  }

  int size() const override { return along_x_ * along_y_; }
  bool is_isotropic(int function) const override { return function == 0; }

  void evaluate(double radius, double angle, std::vector<Term>& terms) const override {
    append(radius, angle, terms);
  }

 private:
  static double wave(int number, double place) {
    const int half_periods = (number + 1) / 2;
    return number % 2 == 1 ? std::sin(half_periods * pi * place) : std::cos(half_periods * pi * place);
  }

  void append(double radius, double angle, std::vector<Term>& terms) const {
    const double window = std::pow(std::cos(pi * radius / 2), 2);
    const double x = radius * std::cos(angle), y = radius * std::sin(angle);
    for (int first = 0, function = 0; first < along_x_; ++first) {
      const double of_x = window * wave(first, x);
      for (int second = 0; second < along_y_; ++second, ++function)
        terms.push_back({function, of_x * wave(second, y) / norms_[function]});
    }
  }

  // By the same coarse rule as torch-harmonics, so that its trained weights mean the same here.
  std::vector<double> measured_norms() const {
    constexpr int kRings = 50, kSpokes = 200;
    std::vector<double> norms(norms_.size());
    std::vector<Term> terms;
    for (int ring = 0; ring < kRings; ++ring) {
      const double radius = (ring + 0.5) / kRings;
      terms.clear();
      for (int spoke = 0; spoke < kSpokes; ++spoke) append(radius, 2 * pi * spoke / kSpokes, terms);
      for (const auto& [function, value] : terms) norms[function] += value * value * radius;
    }
    for (double& norm : norms) norm = std::sqrt(norm * 2 * pi / (kRings * kSpokes));
    return norms;
  }

  int along_x_;
  int along_y_;
  std::vector<double> norms_;
};

// Zernike's polynomials below a degree, orthonormal on the disc. Those of degree n have orders -n, 2 - n, ...
// n.
class Zernike : public Basis {
 public:
  explicit Zernike(int degrees) : degrees_(degrees) {}

  int size() const override { return degrees_ * (degrees_ + 1) / 2; }

  bool is_isotropic(int function) const override {
    int degree = 0;
    while (function > degree) function -= ++degree;
    return 2 * function == degree;
  }

  // By a recurrence, since the polynomials' own terms cancel badly.
  void evaluate(double radius, double angle, std::vector<Term>& terms) const override {
    std::vector<double> radial(degrees_ + 1);  // by order; each holds its latest degree
    radial[0] = 1;
    for (int degree = 0, function = 0; degree < degrees_; ++degree) {
      for (int order = degree % 2; degree > 0 && order <= degree; order += 2)
        radial[order] = (radius * (radial[std::abs(order - 1)] + radial[order + 1])) - radial[order];
      for (int order = -degree; order <= degree; order += 2) {
        const double around = order < 0 ? std::sin(order * angle) : std::cos(order * angle);
        const double norm = std::sqrt(pi * (order == 0 ? 2 : 1) / ((2 * degree) + 2));
        terms.push_back({function++, radial[std::abs(order)] * around / norm});
      }
    }
  }

 private:
  int degrees_;
};

}  // namespace

std::unique_ptr<const Basis> Basis::named(std::string_view name, int first, int second) {
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds)
      fail(KILN_INVALID_ARGUMENT, "the basis '{}' cannot have the kernel_shape ({}, {}): {}", name, first,
           second, rule);
  };
  const auto require_size = [&](std::int64_t size) {
    require(first >= 1 && second >= 0, "it must be positive");
    require(size <= kMostFunctions, fmt::format("it would have over {} functions", kMostFunctions));
  };
  const std::int64_t wide = first;
  if (name == "piecewise linear") {
    require_size((wide / 2 * std::max(second, 1)) + (first % 2));
    return std::make_unique<PiecewiseLinear>(first, std::max(second, 1));
  }
  if (name == "harmonic" || name == "morlet") {
    require_size(wide * (second != 0 ? second : first));
    return std::make_unique<WindowedWaves>(first, second != 0 ? second : first, name == "harmonic");
  }
  if (name == "zernike") {
    require_size(wide * (wide + 1) / 2);
    require(second == 0, "it takes one number");
    return std::make_unique<Zernike>(first);
  }
  fail(KILN_INVALID_ARGUMENT, "unknown basis '{}'; {}", name,
       suggest(name, {"piecewise linear", "harmonic", "morlet", "zernike"}));
}

}  // namespace kiln::core::disco
