#pragma once

#include <optional>
#include <vector>

namespace kiln::core {

// A candidate as the search sees it: its variant, and the rank of each parameter's value.
struct Point {
  bool operator==(const Point&) const = default;

  std::size_t variant;
  std::vector<int> levels;
};

// A Gaussian process over a fixed set of points: those of one variant are alike as far as their levels are
// near. Adding a member extends a Cholesky factor by a column, so nothing is ever solved afresh.
class Surrogate {
 public:
  explicit Surrogate(const std::vector<Point>& points);

  void add(std::size_t point);
  const std::vector<std::size_t>& members() const { return members_; }

  // From 1 for a point like no member, down to nearly 0 for a member. It does not depend on their values.
  double variance(std::size_t point) const { return variances_[point]; }

  // Every point's expected value plus so many standard deviations, up to a constant. There is a value for
  // each member. One that is not known yet is taken to be as expected, which still steers others away.
  std::vector<double> upper_bounds(const std::vector<std::optional<double>>& values, double deviations) const;

 private:
  double likeness(const Point& a, const Point& b) const;

  const std::vector<Point>& points_;
  std::vector<std::vector<int>> spans_;  // by variant and parameter: the highest level, or 1
  std::vector<std::size_t> members_;
  std::vector<std::vector<float>> columns_;  // by member and point
  std::vector<double> pivots_;
  std::vector<double> variances_;
};

}  // namespace kiln::core
