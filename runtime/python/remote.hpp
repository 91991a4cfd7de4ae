// The store of kiln/remote.h, made of Python's functions.
#pragma once

#include "runtime/python/errors.hpp"

namespace kiln::python {

void define_remote(nb::module_& module);

}  // namespace kiln::python
