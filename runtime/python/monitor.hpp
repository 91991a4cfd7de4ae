// The log and the events of kiln/monitor.h.
#pragma once

#include "runtime/python/errors.hpp"

namespace kiln::python {

void define_monitor(nb::module_& module);

}  // namespace kiln::python
