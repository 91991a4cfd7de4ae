// The functions of kiln/deploy.h, which return their reports parsed.
#pragma once

#include "runtime/python/errors.hpp"

namespace kiln::python {

void define_deploy(nb::module_& module);

}  // namespace kiln::python
