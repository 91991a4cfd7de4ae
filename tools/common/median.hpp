#pragma once

#include <algorithm>
#include <vector>

namespace kiln::core {

// Of at least one value; the upper of the middle two.
inline double median(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace kiln::core
