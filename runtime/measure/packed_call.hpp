#pragma once

#include <map>

#include "runtime/dispatch/problem.hpp"

namespace kiln::core {

// A call as tools measure it: with packed, aligned tensors, and any optional output that was not declined.
struct PackedCall {
  // Throws if a dimension is open, or the module takes no such call.
  PackedCall(const Module& module, const Assignments& assignments);

  const Module& module;
  Problem problem;
  std::map<std::size_t, Layout> layouts;  // by the arguments' positions
  Frame frame{};
  std::size_t bytes = 0;  // that must move: each tensor's once, and an inout tensor's twice
  double flops = 0;       // 0 if the config does not say
  bool is_empty = true;   // no output has an element
};

// Throws if the module takes a communicator's heap, which a tool cannot make up.
void check_runs_alone(const Module& module);

}  // namespace kiln::core
