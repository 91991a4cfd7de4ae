#pragma once

#include <string>

#include "runtime/compile/compiler.hpp"
#include "runtime/compile/protocol.hpp"
#include "runtime/dispatch/kernel_request.hpp"

namespace kiln::core {

// The JSON stored beside a binary, for people and tools. Loading a kernel never reads it.
std::string entry_metadata(const KernelRequest& request, const Compiler& compiler, const CompileReply& reply,
                           double seconds);

}  // namespace kiln::core
