#pragma once

#include <array>

namespace kiln::core {

// The shape of a launch: as formulas in a config, as operands in a plan, and as numbers for a device.
template <class Value>
struct Geometry {
  std::array<Value, 3> grid;
  std::array<Value, 3> block;
  std::array<Value, 3> cluster;
  Value shared;           // dynamic, in bytes
  bool overlaps = false;  // it may start before the stream's previous kernel ends, and waits for that itself
  bool cooperative = false;  // all its blocks run at once, and may wait for each other
};

}  // namespace kiln::core
