#pragma once

#include "runtime/python/errors.hpp"

namespace kiln::python {

void define_communicator(nb::module_& module);

}  // namespace kiln::python
