#pragma once

#include <functional>

#include "runtime/compile/protocol.hpp"

namespace kiln::core {

// A worker's main loop: answers requests until the library hangs up or falls silent. Returns the exit status.
int serve(const std::function<CompileReply(const CompileRequest&)>& compile);

// The target that the request names in the flag that begins so.
Target target_in(const CompileRequest& request, std::string_view flag);

}  // namespace kiln::core
