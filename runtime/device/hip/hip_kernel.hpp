#pragma once

#include "runtime/device/device.hpp"
#include "runtime/device/hip/gpu.hpp"

namespace kiln::core::hip {

// Loads a code object onto one GPU.
Kernels load_kernels(const Gpu& gpu, const Binary& binary, const std::vector<EntryPoint>& entries);

}  // namespace kiln::core::hip
