// Lets the host program end a thread's long wait.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "kiln/interrupt.h"

namespace kiln::core {

constexpr std::chrono::milliseconds kInterruptPeriod{20};

void set_interrupt_check(kiln_interrupt_check check);
bool may_be_interrupted();

// Asks the host program, on behalf of this thread.
bool is_interrupted();
[[noreturn]] void fail_interrupted();

// As `value.wait(old)`, but throws if it is interrupted. A short wait asks nothing, since a check may be
// slow.
template <class Value>
void await_change(const std::atomic<Value>& value, Value old) {
  using std::chrono::microseconds;
  if (!may_be_interrupted()) return value.wait(old);
  for (microseconds pause{10}; value == old; pause = std::min<microseconds>(2 * pause, kInterruptPeriod)) {
    if (pause == kInterruptPeriod && is_interrupted()) fail_interrupted();
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace kiln::core
