// Handlers for XLA's foreign function interface, which kiln.jax registers.
#pragma once

#include "runtime/python/errors.hpp"

namespace kiln::python {

// It is there only in a build that found XLA's headers.
void define_xla(nb::module_ module);

}  // namespace kiln::python
