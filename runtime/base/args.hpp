#pragma once

#include <cstdint>
#include "kiln/kiln.h"

namespace kiln::core {

// It borrows the tensor.
inline kiln_arg tensor_arg(const kiln_tensor& tensor) { return {KILN_ARG_TENSOR, {.tensor = &tensor}}; }

inline kiln_arg integer_arg(std::int64_t value) { return {KILN_ARG_INT, {.i = value}}; }

}  // namespace kiln::core
