#pragma once

#include <atomic>
#include <utility>

#include "runtime/base/background.hpp"
#include "runtime/base/mutex.hpp"

namespace kiln::core {

// Hands messages to a callback of the host program, in order and on a thread of its own. Whoever posts one
// therefore neither waits for the callback nor holds a lock while it runs. Copies share their callback.
// Thread-safe.
template <class Message>
class Listener {
 public:
  using Callback = std::function<void(const Message&)>;

  // An empty one removes it.
  void set(Callback callback) {
    flush();
    auto other = callback ? std::make_shared<const Callback>(std::move(callback)) : nullptr;
    const std::scoped_lock lock(shared_->mutex);
    shared_->callback.swap(other);  // The old one ends after the lock, since that runs the host's code.
  }

  bool is_set() const { return shared_->current() != nullptr; }

  // False if there is no callback, or too many messages are waiting for it. If it is removed before the
  // message's turn, that goes to any `otherwise`.
  bool post(Message message, void (*otherwise)(const Message&) = nullptr) {
    constexpr long kMostWaiting = 10'000;
    if (!is_set() || shared_.use_count() > kMostWaiting) return false;
    thread_.submit([shared = shared_, message = std::move(message), otherwise] {
      if (const auto callback = shared->current()) return (*callback)(message);
      if (otherwise != nullptr) otherwise(message);
    });
    return true;
  }

  // Gives the callback a moment to hear of all that was posted. It may be stuck, or waiting for the caller.
  void flush() { thread_.wait_for(/*seconds=*/1); }

  // Removes the callback with no more ado, and gives one that is running a moment to return.
  void close() {
    std::shared_ptr<const Callback> last;
    {
      const std::scoped_lock lock(shared_->mutex);
      shared_->callback.swap(last);
    }
    flush();
  }

 private:
  // Each waiting message has a pointer to this, which is how they are counted.
  struct Shared {
    std::shared_ptr<const Callback> current() {
      const std::scoped_lock lock(mutex);
      return callback;
    }

    Mutex mutex;
    std::shared_ptr<const Callback> callback;
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  Background thread_{1};  // What a callback throws ends there.
};

}  // namespace kiln::core
