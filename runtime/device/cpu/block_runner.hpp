#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/lib/cpu/abi.h"

namespace kiln::core {

using FiberEntry = void (*)(cpu::Transfer);

// Runs blocks on the calling thread, one at a time, with a fiber for each of a block's threads.
// No host code runs on a fiber's stack: a fiber says what it waits for and jumps back
// (kernels/lib/cpu/abi.h).
class BlockRunner {
 public:
  // Throws if a thread traps, or if threads wait for others that will never come.
  void run(FiberEntry entry, cpu::Block block, unsigned wave_size);

 private:
  struct Unmap {
    void operator()(char* stack) const noexcept;
  };

  void start_fibers(FiberEntry entry, const cpu::Block& block, unsigned wave_size);
  void run_wave(std::size_t first, std::size_t lanes);
  bool complete_exchanges(std::span<cpu::Thread> wave);
  bool complete_barrier(cpu::Block& block);

  std::vector<std::unique_ptr<char, Unmap>> stacks_;
  std::vector<cpu::Thread> threads_;
  std::vector<void*> contexts_;
  std::array<unsigned long long, cpu::kMaxWaveSize> offers_{};
};

}  // namespace kiln::core
