#include "runtime/device/cpu/thread_pool.hpp"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "runtime/base/cores.hpp"

namespace kiln::core {

ThreadPool& ThreadPool::shared() {
  static auto* const pool = new ThreadPool;
  return *pool;
}

// Each thread may map 1024 guarded stacks, and Linux allows a process about 65,000 mappings.
unsigned ThreadPool::width() { return std::min(cores(), 16U); }

ThreadPool::ThreadPool() : process_(::getpid()) {
  for (unsigned i = 1; i < width(); ++i) std::thread([this] { serve(); }).detach();
}

void ThreadPool::serve() {
  std::unique_lock lock(mutex_);
  for (std::uint64_t served = 0;;) {
    posted_.wait(lock, [&] { return work_ != nullptr && generation_ != served; });
    served = generation_;
    const std::function<void()>& work = *work_;
    ++helping_;
    lock.unlock();
    work();
    lock.lock();
    if (--helping_ == 0) finished_.notify_one();
  }
}

void ThreadPool::run(const std::function<void()>& work) {
  // A forked child has none of the threads, and may have the mutex locked.
  if (::getpid() != process_) return work();
  std::unique_lock lock(mutex_);
  const bool leading = !busy_;
  if (leading) {
    busy_ = true;
    work_ = &work;
    ++generation_;
    posted_.notify_all();
  }
  lock.unlock();
  work();
  if (!leading) return;
  lock.lock();
  work_ = nullptr;
  finished_.wait(lock, [&] { return helping_ == 0; });
  busy_ = false;
}

}  // namespace kiln::core
