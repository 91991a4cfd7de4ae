#pragma once

#include <functional>
#include <memory>

namespace kiln::core {

// Runs tasks on up to a thread a core. Threads exist only while there is work. A forked child starts with
// none of its parent's tasks. Thread-safe.
class Background {
 public:
  Background();

  void submit(std::function<void()> task);

  // Until no task is left. Then throws the first error that any has thrown since the last wait.
  void wait();

  // Drops the tasks that have not begun, calls `interrupt`, and waits for the rest.
  void abandon(const std::function<void()>& interrupt);

  static bool is_this_thread();

 private:
  struct Queue;

  std::shared_ptr<Queue> queue_;  // shared with the threads, which may outlive this by a moment
};

}  // namespace kiln::core
