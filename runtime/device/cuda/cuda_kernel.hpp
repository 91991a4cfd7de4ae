#pragma once

#include "runtime/device/cuda/context.hpp"
#include "runtime/device/device.hpp"

namespace kiln::core::cuda {

// Loads a cubin as a CUlibrary. Its kernels belong to no context: each launch runs in its stream's.
Kernels load_kernels(const Gpu& gpu, const std::string& cubin, const std::vector<EntryPoint>& entries);

}  // namespace kiln::core::cuda
