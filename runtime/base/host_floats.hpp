// Element conversions on the host, by arithmetic that shares nothing with the kernels' bit operations.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/dtype.hpp"

namespace kiln::core {

// For float types. Rounds to nearest even.
std::string encode_floats(std::span<const double> values, const DType& dtype);
std::vector<double> decode_floats(std::string_view bytes, const DType& dtype);

}  // namespace kiln::core
