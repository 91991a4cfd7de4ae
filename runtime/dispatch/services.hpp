#pragma once

#include <atomic>
#include <optional>
#include "runtime/base/background.hpp"
#include "runtime/dispatch/tuned_choices.hpp"
#include "runtime/store/kernel_store.hpp"
#include "runtime/tables/trace.hpp"

namespace kiln::core {

// What a runtime's operators share.
struct Services {
  explicit Services(const Settings& settings)
      : settings(settings), store(settings), tuned(settings, store.bundles()) {
    if (!settings.record.value.empty()) trace.emplace(settings.record.value);
  }

  const Settings& settings;
  KernelStore store;
  TunedTables tuned;
  TunedChoices choices{tuned};
  std::optional<TraceWriter> trace;
  Background background;
  std::atomic<int> callers_waiting = 0;  // the program's own threads that are loading a kernel
};

}  // namespace kiln::core
