#include "runtime/base/mutex.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "runtime/base/interrupt.hpp"

namespace kiln::core {
namespace {

constexpr int kForking = -1;

std::atomic<int> holding_threads = 0;  // or kForking
thread_local int held_here = 0;
std::atomic<int> process_id = 0;

void before_fork() {
  for (int expected = 0; !holding_threads.compare_exchange_weak(expected, kForking); expected = 0)
    ::sched_yield();
}

void after_fork() { holding_threads = 0; }

void after_fork_in_child() {
  process_id = 0;
  after_fork();
}

[[gnu::constructor]] void watch_for_forks() {
  ::pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

}  // namespace

int this_process() {
  if (process_id == 0) process_id = ::getpid();
  return process_id;
}

void Mutex::lock() {
  if (held_here++ == 0) {
    for (int count = holding_threads;
         count == kForking || !holding_threads.compare_exchange_weak(count, count + 1);
         count = holding_threads) {
      ::sched_yield();
    }
  }
  mutex_.lock();
}

void Mutex::unlock() {
  mutex_.unlock();
  if (--held_here == 0) --holding_threads;
}

void SlowMutex::lock() {
  const int process = this_process();
  while (holding_process_.exchange(process) == process) await_change(holding_process_, process);
}

bool SlowMutex::try_lock() {
  const int process = this_process();
  return holding_process_.exchange(process) != process;
}

void SlowMutex::unlock() {
  holding_process_ = 0;
  holding_process_.notify_all();
}

}  // namespace kiln::core
