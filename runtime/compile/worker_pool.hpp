#pragma once

#include <memory>
#include <vector>

#include "runtime/base/mutex.hpp"
#include "runtime/compile/compiler.hpp"
#include "runtime/compile/protocol.hpp"

namespace kiln::core {

// For a worker that the system refuses with that errno: what is wrong, and how to mend it.
std::string why_it_cannot_start(const fs::path& worker, int error);

// Runs compilers in processes of their own, so that one which crashes, hangs or holds a global lock cannot
// take the caller with it. A worker serves one request at a time, and is kept for the next. Thread-safe.
class WorkerPool {
 public:
  WorkerPool();
  ~WorkerPool();

  // Throws if the worker cannot start, dies, or takes longer than `seconds`, or if the wait is interrupted.
  CompileReply compile(const Compiler& compiler, CompileRequest request, double seconds);

  // Ends the compiles that are under way, and refuses any more.
  void cancel();

 private:
  class Worker;

  std::unique_ptr<Worker> take_idle(const Compiler& compiler);
  Transmission exchange(Worker& worker, const CompileRequest& request, CompileReply& reply,
                        Deadline deadline);

  Mutex mutex_;
  std::vector<std::unique_ptr<Worker>> idle_;
  std::vector<Worker*> busy_;
  bool cancelled_ = false;
};

}  // namespace kiln::core
