#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <string>

namespace kiln::core {

// Ranks as threads of this process, with the all-gather that sets them up.
class RankThreads {
 public:
  explicit RankThreads(int world) : world(world) {}

  // Throws the first error of any rank. The others' all-gathers throw too, rather than wait for it.
  void run(const std::function<void(int rank)>& body);

  void all_gather(int rank, const void* mine, void* all, std::size_t bytes);
  void meet();

  const int world;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string gathered_;
  int arrived_ = 0;
  long meetings_ = 0;
  std::exception_ptr failure_;
};

}  // namespace kiln::core
