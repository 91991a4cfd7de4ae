// One kernel's way through a compile worker.
#pragma once

#include "cache/entry.hpp"
#include "runtime/compile/dependencies.hpp"
#include "runtime/compile/worker_pool.hpp"
#include "runtime/store/kernel_request.hpp"

namespace kiln::core {

// Throws the compiler's messages, with any advice on them. With KILN_DEBUG, the sources are written under
// `sources`, and the binary names them there.
Entry compile_kernel(const KernelRequest& request, const Compiler& compiler, WorkerPool& workers,
                     double seconds, const fs::path& sources);

// The path of a header that has changed since the entry was compiled; empty if none has. Without a compiler,
// only the module's own headers count, and only if they are there.
std::string changed_header(const KernelRequest& request, const std::vector<Dependency>& dependencies,
                           const Compiler* compiler);

}  // namespace kiln::core
