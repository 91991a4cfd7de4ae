#include "tools/common/rank_threads.hpp"

#include <cstring>
#include <thread>
#include <vector>

#include "runtime/base/error.hpp"

namespace kiln::core {

void RankThreads::run(const std::function<void(int rank)>& body) {
  const auto guarded = [&](int rank) {
    try {
      body(rank);
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
      changed_.notify_all();
    }
  };
  std::vector<std::jthread> threads(world);
  for (int rank = 0; rank < world; ++rank) threads[rank] = std::jthread(guarded, rank);
  threads.clear();
  if (failure_) std::rethrow_exception(failure_);
}

void RankThreads::all_gather(int rank, const void* mine, void* all, std::size_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    gathered_.resize(bytes * world);
    std::memcpy(gathered_.data() + (bytes * rank), mine, bytes);
  }
  meet();
  std::memcpy(all, gathered_.data(), bytes * world);
  meet();
}

void RankThreads::meet() {
  std::unique_lock lock(mutex_);
  const long meeting = meetings_;
  if (++arrived_ == world) {
    arrived_ = 0;
    ++meetings_;
    changed_.notify_all();
  }
  changed_.wait(lock, [&] { return meetings_ != meeting || failure_; });
  if (meetings_ == meeting) fail(KILN_INTERNAL_ERROR, "another rank has failed");
}

}  // namespace kiln::core
