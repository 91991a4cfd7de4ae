// How often all the users of a cache have hit and missed. It is kept in the file v1/usage, as "KILNUSED" and
// three little-endian u64: the format version, the hits and the misses.
#pragma once

#include "cache/cache_folder.hpp"
#include "runtime/base/mutex.hpp"
#include "runtime/base/stopwatch.hpp"

namespace kiln::core {

struct Usage {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
};

// Zeros if nothing readable is there.
Usage usage_of(const CacheFolder& folder);

// Adds a process's share to the file. That would slow every hit, so hits wait for a miss, for another hit a
// second later, or for `save`. What cannot be written is lost without a word. Thread-safe.
class UsageCounter {
 public:
  explicit UsageCounter(const CacheFolder& folder) : folder_(folder) {}
  UsageCounter(const UsageCounter&) = delete;
  UsageCounter& operator=(const UsageCounter&) = delete;
  ~UsageCounter() { save(); }

  void add(Usage more);
  void save() noexcept;

 private:
  const CacheFolder& folder_;
  Mutex mutex_;
  Usage unsaved_;
  int process_ = 0;  // whose those are, which a forked child's are not
  Stopwatch since_saved_;
};

}  // namespace kiln::core
