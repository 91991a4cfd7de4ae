// Mutexes that a forked child never finds locked by a thread that it does not have.
#pragma once

#include <atomic>
#include <mutex>

namespace kiln::core {

// As getpid, but with no system call.
int this_process();

// For short work that calls no driver. A fork waits until no thread holds one, so the child's copy of what it
// guards is whole.
class Mutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

// For work that may take seconds, and leaves its result in one last step. A fork does not wait for it: the
// child finds it free, and does the work again.
class SlowMutex {
 public:
  void lock();
  bool try_lock();
  void unlock();

 private:
  std::atomic<int> holding_process_ = 0;
};

}  // namespace kiln::core
