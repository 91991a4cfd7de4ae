#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace kiln::core {

// Of at least one value. With an even number, the upper of the middle two.
inline double median(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

// Of at least one value.
inline double geometric_mean(const std::vector<double>& values) {
  double logarithms = 0;
  for (const double value : values) logarithms += std::log(value);
  return std::exp(logarithms / static_cast<double>(values.size()));
}

}  // namespace kiln::core
