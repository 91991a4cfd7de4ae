#pragma once

#include "runtime/device/cuda/context.hpp"
#include "runtime/device/device.hpp"

namespace kiln::core::cuda {

// Loads a cubin into the caller's context now, and into any other when a stream of that context first
// launches it.
Kernels load_kernels(const Gpu& gpu, Partition whole, const Binary& binary,
                     const std::vector<EntryPoint>& entries);

}  // namespace kiln::core::cuda
