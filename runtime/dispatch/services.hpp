#pragma once

#include <atomic>
#include <optional>
#include "runtime/dispatch/background.hpp"
#include "runtime/dispatch/kernel_store.hpp"
#include "runtime/dispatch/trace.hpp"
#include "runtime/dispatch/tuned_tables.hpp"

namespace kiln::core {

// What a runtime's operators share.
struct Services {
  explicit Services(const Settings& settings) : store(settings), tuned(settings, store.bundles()) {
    if (!settings.record.value.empty()) trace.emplace(settings.record.value);
  }

  KernelStore store;
  TunedTables tuned;
  std::optional<TraceWriter> trace;
  Background background;
  std::atomic<int> callers_waiting = 0;  // the program's own threads that are loading a kernel
};

}  // namespace kiln::core
