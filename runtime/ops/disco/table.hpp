// Psi in the form that the kernels read, which kernels/disco/table.cuh describes.
#pragma once

#include <map>

#include "kiln/disco.h"
#include "runtime/base/dtype.hpp"

namespace kiln::core::disco {

constexpr int kSlots = 8;

enum class Direction : std::uint8_t { kForward, kAdjoint };

struct Table {
  // Throws if psi is not valid, or the type is not one of the kernels'.
  Table(const kiln_disco_psi& psi, Direction direction, const DType& dtype);

  // By the names of the modules' arguments.
  std::map<std::string, HostTensor> tensors;
  float scale = 1;
  std::int64_t entries = 0;
  int heavy_groups = 0;
};

}  // namespace kiln::core::disco
