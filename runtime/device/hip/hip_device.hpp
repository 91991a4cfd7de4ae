#pragma once

#include "runtime/device/device.hpp"

namespace kiln::core {

const Discovery& discover_hip();

}  // namespace kiln::core
