// A stand-in for libamdhip64.so that checks and records calls.
//
// STAND_IN_AMD_GPUS lists target IDs (default: none). STAND_IN_HIP_VERSION is as hipRuntimeGetVersion gives
// it.
#pragma once

#include <cstdint>

#include "runtime/base/geometry.hpp"

namespace kiln::test {

// The calling thread's last launch.
struct HipLaunch {
  core::Geometry<std::uint32_t> geometry;
  void* stream;
  int ordinal;
  void* first_parameter;
  long launches;
};

extern "C" HipLaunch* last_hip_launch();

}  // namespace kiln::test
