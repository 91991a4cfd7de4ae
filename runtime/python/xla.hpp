// Handlers for XLA's foreign function interface, which kiln.jax registers.
#pragma once

#include "runtime/python/errors.hpp"

namespace kiln::python {

void define_xla(nb::module_ module);

}  // namespace kiln::python
