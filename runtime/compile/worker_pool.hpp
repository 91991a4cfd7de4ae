#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "runtime/compile/compiler.hpp"
#include "runtime/compile/protocol.hpp"

namespace kiln::core {

// Runs compilers in processes of their own, so that one which crashes, hangs or holds a global lock cannot
// take the caller with it. A worker serves one request at a time, and is kept for the next. Thread-safe.
class WorkerPool {
 public:
  WorkerPool();
  ~WorkerPool();

  // Throws if the worker cannot start, dies, or takes longer than `seconds`.
  CompileReply compile(const Compiler& compiler, CompileRequest request, double seconds);

 private:
  class Worker;

  std::unique_ptr<Worker> take_idle(const Compiler& compiler);

  std::mutex mutex_;
  std::vector<std::unique_ptr<Worker>> idle_;
};

}  // namespace kiln::core
