#include "runtime/tune/surrogate.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace kiln::core {
namespace {

constexpr double kLengthScale = 1.5;  // a parameter's whole range is 1
constexpr double kNoise = 0.02;       // as a share of the variance; it also stands for cliffs

}  // namespace

Surrogate::Surrogate(const std::vector<Point>& points) : points_(points), variances_(points.size(), 1) {
  for (const auto& [variant, levels] : points) {
    spans_.resize(std::max(spans_.size(), variant + 1));
    spans_[variant].resize(levels.size(), 1);
    std::ranges::transform(levels, spans_[variant], spans_[variant].begin(), std::ranges::max);
  }
}

// The Matern kernel of order 3/2.
double Surrogate::likeness(const Point& a, const Point& b) const {
  if (a.variant != b.variant) return 0;
  double squares = 0;
  for (std::size_t i = 0; i < a.levels.size(); ++i) {
    const double step = static_cast<double>(a.levels[i] - b.levels[i]) / spans_[a.variant][i];
    squares += step * step;
  }
  const double distance = std::numbers::sqrt3 * std::sqrt(squares) / kLengthScale;
  return (1 + distance) * std::exp(-distance);
}

void Surrogate::add(std::size_t point) {
  std::vector<float> column(points_.size());
  for (std::size_t i = 0; i < column.size(); ++i)
    column[i] = static_cast<float>(likeness(points_[i], points_[point]));
  for (const std::vector<float>& earlier : columns_) {
    const float share = earlier[point];
    for (std::size_t i = 0; i < column.size(); ++i) column[i] -= share * earlier[i];
  }
  const double pivot = std::sqrt(variances_[point] + kNoise);
  for (std::size_t i = 0; i < column.size(); ++i) {
    column[i] /= static_cast<float>(pivot);
    variances_[i] = std::max(variances_[i] - (column[i] * column[i]), 0.0);
  }
  members_.push_back(point);
  columns_.push_back(std::move(column));
  pivots_.push_back(pivot);
}

std::vector<double> Surrogate::upper_bounds(const std::vector<std::optional<double>>& values,
                                            double deviations) const {
  double known = 0;
  double mean = 0;
  for (const std::optional<double>& value : values) mean += value ? (*value - mean) / ++known : 0;
  std::vector<double> bounds(points_.size());
  double surprises = 0;
  for (std::size_t member = 0; member < members_.size(); ++member) {
    const std::optional<double>& value = values[member];
    if (!value) continue;
    const double surprise = (*value - mean - bounds[members_[member]]) / pivots_[member];
    surprises += surprise * surprise;
    for (std::size_t i = 0; i < bounds.size(); ++i) bounds[i] += surprise * columns_[member][i];
  }
  const double amplitude = std::sqrt(surprises / std::max(known, 1.0));
  for (std::size_t i = 0; i < bounds.size(); ++i)
    bounds[i] += deviations * amplitude * std::sqrt(variances_[i]);
  return bounds;
}

}  // namespace kiln::core
