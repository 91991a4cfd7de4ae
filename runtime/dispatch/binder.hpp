#pragma once

#include <span>

#include "runtime/module/module.hpp"

namespace kiln::core {

// Checks a call's arguments against the module's signature, and writes them into the frame. Returns the
// device that the tensors are on. Allocates nothing unless it throws.
kiln_device bind_call(const Module& module, std::span<const kiln_arg> args, Frame& frame);

// The pieces of that, for tools that work out a call's other tensors from some of them.
void reset_frame(const Module& module, Frame& frame);
void bind_tensor(const Module& module, const Argument& argument, const kiln_tensor& given, Frame& frame);
void bind_argument(const Module& module, const Argument& argument, const kiln_arg& given, Frame& frame);

// One whose step does not clear all that the axes with shorter steps cover, or else the rank.
std::size_t overlapping_axis(const kiln_tensor& tensor);

}  // namespace kiln::core
