#include "runtime/base/background.hpp"

#include <cxxabi.h>

#include <deque>
#include <thread>
#include <utility>

#include "runtime/base/interrupt.hpp"
#include "runtime/base/mutex.hpp"
#include "runtime/base/stopwatch.hpp"

namespace kiln::core {
namespace {

thread_local const void* served_queue = nullptr;

}  // namespace

struct Background::Queue {
  std::unique_lock<Mutex> lock() {
    std::unique_lock held(mutex);
    if (std::exchange(process, this_process()) != this_process()) {
      tasks.clear();
      threads = 0;
    }
    return held;
  }

  void serve() {
    served_queue = this;
    for (auto held = lock(); true; held.lock()) {
      if (tasks.empty()) {
        --threads;
        break;
      }
      const std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      held.unlock();
      try {
        task();
      } catch (const abi::__forced_unwind&) {
        throw;  // Python ends a thread in this way if it comes back while the interpreter exits.
      } catch (...) {
        const auto noting = lock();
        if (!failure) failure = std::current_exception();
      }
    }
    threads.notify_all();
  }

  template <class Await>
  void wait_for_threads(const Await& await) {
    lock();
    for (unsigned running = threads; running != 0; running = threads) await(threads, running);
  }

  Mutex mutex;
  int process = this_process();
  std::deque<std::function<void()>> tasks;
  std::atomic<unsigned> threads = 0;
  std::exception_ptr failure;
};

Background::Background(unsigned most_threads)
    : queue_(std::make_shared<Queue>()), most_threads_(most_threads) {}

bool Background::is_this_thread() const { return served_queue == queue_.get(); }

void Background::submit(std::function<void()> task) {
  const auto held = queue_->lock();
  if (queue_->threads < most_threads_) {
    std::thread([queue = queue_] { queue->serve(); }).detach();
    ++queue_->threads;
  }
  queue_->tasks.push_back(std::move(task));
}

void Background::wait() {
  queue_->wait_for_threads(await_change<unsigned>);
  const auto held = queue_->lock();
  if (queue_->failure) std::rethrow_exception(std::exchange(queue_->failure, nullptr));
}

void Background::wait_for(double seconds) {
  queue_->lock();
  for (const Stopwatch waited; queue_->threads != 0 && !is_this_thread() && waited.seconds() < seconds;)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
}

void Background::abandon(const std::function<void()>& interrupt) {
  {
    const auto held = queue_->lock();
    queue_->tasks.clear();
  }
  interrupt();
  // The tasks use what the caller is about to destroy, so nothing may cut this wait short.
  queue_->wait_for_threads([](const auto& threads, unsigned running) { threads.wait(running); });
}

}  // namespace kiln::core
