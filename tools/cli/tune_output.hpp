// What `kiln tune` tells its user.
#pragma once

#include "runtime/tune/devices.hpp"
#include "tools/cli/invocation.hpp"

namespace kiln::core {

// For --dry-run.
void print_shapes(const ShapeList& list, const std::vector<const Shape*>& shapes, bool as_json);

// Prints what was found, warns of faults, and writes any --report. Returns the exit status.
int report_tunings(Runtime& runtime, const Module& module, const std::deque<KindOfDevice>& kinds,
                   const Invocation& invocation);

}  // namespace kiln::core
