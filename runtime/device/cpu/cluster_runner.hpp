#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "runtime/device/cpu/block_runner.hpp"

namespace kiln::core {

// Runs the clusters of one launch, one at a time. A block on its own is a cluster of one, and needs no
// further thread.
class ClusterRunner {
 public:
  // `block` has what all blocks share.
  ClusterRunner(FiberEntry entry, const cpu::Block& block, cpu::Dim3 size, unsigned wave_size);

  // Throws if a thread traps, or if threads wait for others that will never come.
  void run(cpu::Dim3 index);

 private:
  // A host thread that works only while its owner waits for it.
  class Helper {
   public:
    Helper() : thread_([this] { serve(); }) {}
    Helper(const Helper&) = delete;
    Helper& operator=(const Helper&) = delete;
    ~Helper();

    void run(const std::function<void()>& work);

   private:
    void serve();

    std::mutex mutex_;
    std::condition_variable changed_;
    const std::function<void()>* work_ = nullptr;
    bool is_dismissed_ = false;
    std::exception_ptr failure_;
    std::thread thread_;
  };

  BlockRunner::Progress take_turn(unsigned rank, unsigned cluster_barriers);

  FiberEntry entry_;
  cpu::Block block_;
  cpu::Dim3 size_;
  unsigned wave_size_;
  cpu::Cluster cluster_;
  std::span<BlockRunner> blocks_;
  std::deque<Helper> helpers_;  // for the blocks after the first
};

}  // namespace kiln::core
