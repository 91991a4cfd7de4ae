#pragma once

#include <sched.h>

#include <algorithm>
#include <thread>

namespace kiln::core {

// Those that this process may run on: a job on a cluster is often given a few of a large machine's.
inline unsigned cores() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(std::thread::hardware_concurrency(), 1U);
}

}  // namespace kiln::core
