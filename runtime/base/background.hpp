#pragma once

#include <functional>
#include <memory>

#include "runtime/base/cores.hpp"

namespace kiln::core {

// Runs tasks in the order that they come, on some threads. Threads exist only while there is work. A forked
// child starts with none of its parent's tasks. Thread-safe.
class Background {
 public:
  explicit Background(unsigned most_threads = cores());

  void submit(std::function<void()> task);

  // Until no task is left. Then throws the first error that any has thrown since the last wait.
  void wait();

  // Until no task is left, or so many seconds have passed. A task's own thread does not wait.
  void wait_for(double seconds);

  // Drops the tasks that have not begun, calls `interrupt`, and waits for the rest.
  void abandon(const std::function<void()>& interrupt);

  bool is_this_thread() const;

 private:
  struct Queue;

  std::shared_ptr<Queue> queue_;  // shared with the threads, which may outlive this by a moment
  unsigned most_threads_;
};

}  // namespace kiln::core
