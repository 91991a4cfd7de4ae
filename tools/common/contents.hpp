#pragma once

#include <map>

#include "runtime/module/module.hpp"
#include "tools/common/safetensors.hpp"

namespace kiln::core {

// Throws, naming the element, unless each tensor holds what its `contents` say. They are keyed by position.
void check_contents(const Module& module, const Frame& call,
                    const std::map<std::size_t, HostTensor>& tensors);

}  // namespace kiln::core
