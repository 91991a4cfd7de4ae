#pragma once

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "runtime/base/cores.hpp"

namespace kiln::core {

// Calls `work(i)` for each i below `count`, in about that order, on `jobs` threads. It must not throw.
template <class Work>
void for_each_in_parallel(std::size_t count, unsigned jobs, const Work& work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> threads(std::min<std::size_t>(jobs, count));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::size_t i = next++; i < count; i = next++) work(i);
    });
  }
}

}  // namespace kiln::core
