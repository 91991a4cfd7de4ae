#pragma once

#include "runtime/device/device.hpp"

namespace kiln::core {

// The host, twice: with waves of 32 and with waves of 64. A launch has finished when it returns.
const Discovery& discover_cpu();

}  // namespace kiln::core
