#pragma once

#include "runtime/device/device.hpp"

namespace kiln::core {

const Discovery& discover_cuda();

// The GPU of the stream's context. With a default stream and no current context, it is that of the memory's
// index.
kiln_device gpu_for_managed_memory(kiln_device memory, Stream stream);

}  // namespace kiln::core
