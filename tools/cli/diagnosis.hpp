#pragma once

#include "runtime/dispatch/runtime.hpp"

namespace kiln::core {

// What is wrong with this machine's set-up for calls on that device. Each says how to mend it.
std::vector<std::string> diagnose(Runtime& runtime, Device& device);

}  // namespace kiln::core
