#pragma once

#include "runtime/python/errors.hpp"

namespace kiln::python {

void define_bound_call(nb::module_& module);

}  // namespace kiln::python
