#include "runtime/device/cpu/cluster_runner.hpp"

#include <algorithm>
#include <utility>

namespace kiln::core {
namespace {

// Changing host threads takes as long as several steps of a block.
constexpr int kStepsATurn = 8;

// They keep their fibers' stacks from one launch to the next.
std::span<BlockRunner> runners_of_this_thread(unsigned count) {
  thread_local std::array<BlockRunner, cpu::kMaxClusterSize> runners;
  return std::span(runners).first(count);
}

}  // namespace

ClusterRunner::Helper::~Helper() {
  std::unique_lock lock(mutex_);
  is_dismissed_ = true;
  lock.unlock();
  changed_.notify_one();
  thread_.join();
}

void ClusterRunner::Helper::run(const std::function<void()>& work) {
  std::unique_lock lock(mutex_);
  work_ = &work;
  changed_.notify_one();
  changed_.wait(lock, [&] { return work_ == nullptr; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ClusterRunner::Helper::serve() {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, [&] { return work_ != nullptr || is_dismissed_; }), !is_dismissed_) {
    try {
      (*work_)();
    } catch (...) {
      failure_ = std::current_exception();
    }
    work_ = nullptr;
    changed_.notify_one();
  }
}

ClusterRunner::ClusterRunner(FiberEntry entry, const cpu::Block& block, cpu::Dim3 size, unsigned wave_size)
    : entry_(entry),
      block_(block),
      size_(size),
      wave_size_(wave_size),
      cluster_{size.x * size.y * size.z, {}, {}},
      blocks_(runners_of_this_thread(cluster_.size)),
      helpers_(cluster_.size - 1) {
  block_.cluster = &cluster_;
}

BlockRunner::Progress ClusterRunner::take_turn(unsigned rank, unsigned cluster_barriers) {
  auto progress = BlockRunner::Progress::kGoesOn;
  const auto work = [&] {
    for (int i = 0; i < kStepsATurn && progress == BlockRunner::Progress::kGoesOn; ++i)
      progress = blocks_[rank].step(cluster_barriers);
  };
  rank == 0 ? work() : helpers_[rank - 1].run(work);
  return progress;
}

void ClusterRunner::run(cpu::Dim3 index) {
  using enum BlockRunner::Progress;
  cluster_ = {cluster_.size, index, {}};
  for (block_.rank = 0; BlockRunner & block : blocks_) {
    const unsigned rank = block_.rank;
    block_.index = {(index.x * size_.x) + (rank % size_.x), (index.y * size_.y) + (rank / size_.x % size_.y),
                    (index.z * size_.z) + (rank / size_.x / size_.y)};
    block.start(entry_, block_, wave_size_);
    ++block_.rank;
  }
  std::array<BlockRunner::Progress, cpu::kMaxClusterSize> states{};
  const std::span progress = std::span(states).first(cluster_.size);
  for (unsigned barriers = 0;;) {
    for (unsigned rank = 0; rank < cluster_.size; ++rank) {
      if (progress[rank] != kEnded) progress[rank] = take_turn(rank, barriers);
      if (progress[rank] == kEnded) cluster_.anchors[rank] = nullptr;
    }
    if (std::cmp_equal(std::ranges::count(progress, kEnded), cluster_.size)) return;
    const BlockRunner& latest = *std::ranges::min_element(blocks_, {}, &BlockRunner::cluster_arrivals);
    const unsigned completed = latest.cluster_arrivals();
    if (completed == barriers && std::ranges::count(progress, kGoesOn) == 0) latest.fail_to_meet();
    barriers = completed;
  }
}

}  // namespace kiln::core
