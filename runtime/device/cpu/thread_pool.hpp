#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>

namespace kiln::core {

// Threads that lend a hand with work that the caller could also finish alone.
class ThreadPool {
 public:
  // Started on first use, and never stopped.
  static ThreadPool& shared();

  // How many threads work at once, the caller included.
  static unsigned width();

  // Runs `work` on this thread and on any of the pool's that join in time. `work` must not throw.
  void run(const std::function<void()>& work);

 private:
  ThreadPool();
  [[noreturn]] void serve();

  pid_t process_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  const std::function<void()>* work_ = nullptr;
  std::uint64_t generation_ = 0;
  unsigned helping_ = 0;
  bool busy_ = false;
};

}  // namespace kiln::core
