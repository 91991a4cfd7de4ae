#pragma once

#include <string_view>
#include <vector>

namespace kiln::core::disco {

// A grid's rows, from the north pole on.
struct Grid {
  // Throws for an unknown name, or too few rows for it.
  static Grid named(std::string_view name, int rows);

  std::vector<double> colatitudes;
  std::vector<double> weights;  // for quadrature; they sum to 2
};

}  // namespace kiln::core::disco
