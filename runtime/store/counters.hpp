#pragma once

#include "kiln/kiln.h"
#include "runtime/base/mutex.hpp"

namespace kiln::core {

// A runtime's kiln_stats. Thread-safe.
class Counters {
 public:
  template <class Number>
  void add(Number kiln_stats::* field, std::type_identity_t<Number> amount = 1) {
    const std::scoped_lock lock(mutex_);
    stats_.*field += amount;
  }

  kiln_stats read() const {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

 private:
  mutable Mutex mutex_;
  kiln_stats stats_{};
};

}  // namespace kiln::core
