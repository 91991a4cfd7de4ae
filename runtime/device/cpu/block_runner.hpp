#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/lib/cpu/abi.h"

namespace kiln::core {

// A GPU thread may have 512 KiB of local memory. Only the pages that are touched cost anything.
constexpr std::size_t kFiberStackBytes = std::size_t{640} << 10;

using FiberEntry = void (*)(cpu::Transfer);

// Runs blocks on the calling thread, one at a time, with a fiber for each of a block's threads.
// No host code runs on a fiber's stack: a fiber says what it waits for and jumps back
// (kernels/lib/cpu/abi.h).
class BlockRunner {
 public:
  enum class Progress : std::uint8_t { kGoesOn, kWaitsForCluster, kEnded };

  void start(FiberEntry entry, const cpu::Block& block, unsigned wave_size);

  // Gives each thread that can run a turn. The cluster's barrier has completed so many times. Throws if a
  // thread traps, or if threads wait for others of the block that will never come.
  Progress step(unsigned cluster_barriers);

  // How often every thread that has not exited has arrived at the cluster's barrier.
  unsigned cluster_arrivals() const;

  [[noreturn]] void fail_to_meet() const;

 private:
  struct Unmap {
    void operator()(char* stack) const noexcept;
  };

  void run_wave(std::size_t first, std::size_t lanes);
  bool complete_exchanges(std::span<cpu::Thread> wave);
  Progress complete_barrier();

  cpu::Block block_{};
  unsigned wave_size_ = 0;
  std::vector<std::unique_ptr<char, Unmap>> stacks_;
  std::vector<cpu::Thread> threads_;
  std::vector<void*> contexts_;
  std::array<unsigned long long, cpu::kMaxWaveSize> offers_{};
};

}  // namespace kiln::core
