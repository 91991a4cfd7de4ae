// A stand-in for libcuda.so.1 that checks and records calls.
//
// STAND_IN_GPUS lists compute capabilities ("90,80"; default "90"). STAND_IN_VERSION is the driver's CUDA
// version (default 13000). STAND_IN_LARGEST_CLUSTER is a whole GPU's, in blocks (default 16).
#pragma once

#include "runtime/device/cuda/driver.hpp"

namespace kiln::test {

// The calling thread's last launch.
struct CudaLaunch {
  core::cuda::LaunchConfig config;
  std::array<unsigned, 3> cluster;  // zeros without the attribute
  core::cuda::Context context;
  int ordinal;
  void* first_parameter;
  long launches;
};

extern "C" CudaLaunch* last_cuda_launch();

// A stream of a new green context on the first GPU.
extern "C" core::cuda::StreamHandle new_green_stream(int multiprocessors, int largest_cluster);

}  // namespace kiln::test
