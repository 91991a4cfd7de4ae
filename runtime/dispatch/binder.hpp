#pragma once

#include <span>

#include "runtime/module/module.hpp"

namespace kiln::core {

enum Doubt : std::uint8_t { kMayOverlap = 1, kMayHaveUnused = 2 };

struct Binding {
  kiln_device device;  // KILN_DEVICE_CUDA_MANAGED if no tensor is in one GPU's own memory
  std::uint64_t
      doubts;  // which of call_checks.hpp's checks the call could fail; the usual one is spared them
};

// Checks a call's arguments against the module's signature, and writes them into the frame. Allocates nothing
// unless it throws.
Binding bind_call(const Module& module, std::span<const kiln_arg> args, Frame& frame);

// The pieces of that, for tools that work out a call's other tensors from some of them.
void reset_frame(const Module& module, Frame& frame);
void bind_argument(const Module& module, const Argument& argument, const kiln_arg& given, Frame& frame);

}  // namespace kiln::core
