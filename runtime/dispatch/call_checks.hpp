// What only a call that is launched must pass. One that is prepared, or described to a tool, has no memory of
// its own, and need not name all its tensors.
#pragma once

#include <span>

#include "runtime/module/module.hpp"

namespace kiln::core {

// All of these take arguments that bind_call has accepted, and throw.

// No tensor that is written may overlap another, but as the config's `may_be` allows.
void check_overlap(const Module& module, std::span<const kiln_arg> args);

// No argument may differ from its default where its `used_if` is false.
void check_all_are_used(const Module& module, std::span<const kiln_arg> args, const Frame& frame);

// The options must have so many bytes, aligned.
void check_workspace(std::int64_t needed, const kiln_call_options& options);

// So many first bytes of the workspace may not overlap the tensor.
void check_apart_from_workspace(std::string_view name, const kiln_tensor& tensor, std::int64_t needed,
                                const kiln_call_options& options);

}  // namespace kiln::core
