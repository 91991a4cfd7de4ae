#pragma once

#include <map>

#include "kiln/monitor.h"
#include "runtime/base/listener.hpp"

namespace kiln::core {

// What a kiln_event says of its kernel.
struct KernelFacts {
  std::string module;
  std::string variant;
  std::string target;
  std::string shape;
  std::string key;
};

struct Event {
  kiln_event_kind kind;
  KernelFacts kernel;
  double seconds;
  const char* layer = "";  // a literal
  std::string message{};
  std::uint64_t dropped = 0;
};

// A runtime's kiln_stats, in all and by module, and its events. Thread-safe.
class Monitor {
 public:
  // A generic form counts as its module.
  template <class Number>
  void add(std::string_view module, Number kiln_stats::* field, std::type_identity_t<Number> amount = 1) {
    const std::scoped_lock lock(mutex_);
    stats_.*field += amount;
    by_module_[std::string(module.substr(0, module.find('.')))].*field += amount;
  }

  kiln_stats stats() const {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

  kiln_stats stats(const std::string& module) const {
    const std::scoped_lock lock(mutex_);
    const auto found = by_module_.find(module);
    return found != by_module_.end() ? found->second : kiln_stats{};
  }

  void report(Event event) {
    if (!listener.is_set()) return;
    const std::uint64_t dropped = event.dropped = dropped_.exchange(0);
    if (!listener.post(std::move(event))) dropped_ += dropped + 1;
  }

  Listener<Event> listener;

 private:
  mutable Mutex mutex_;
  kiln_stats stats_{};
  std::map<std::string, kiln_stats> by_module_;
  std::atomic<std::uint64_t> dropped_ = 0;
};

}  // namespace kiln::core
