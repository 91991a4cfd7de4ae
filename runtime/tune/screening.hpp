// What can be known of a candidate without launching it.
#pragma once

#include "runtime/dispatch/runtime.hpp"
#include "runtime/tune/trial.hpp"

namespace kiln::core {

struct Screened {
  // A little is tolerated, and so is as much as the default spills.
  void drop_if_it_spills(std::int64_t defaults_spill_bytes);

  Trial trial;  // kTimed stands for one that is fit to be
  Entry kernel{};
  std::int64_t spill_bytes = 0;
};

// Checks its launches against the device's limits, compiles it, and checks what the compiler reports.
// Thread-safe.
Screened screen(KernelStore& store, const Module& module, const Overrides& choice, const DeviceFacts& device,
                const Frame& call);

// The key of its kernel.
std::string key_of(const Module& module, const Overrides& choice, const DeviceFacts& device,
                   const Frame& call);

}  // namespace kiln::core
