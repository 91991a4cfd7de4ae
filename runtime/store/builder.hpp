#pragma once

#include <atomic>
#include <map>

#include "cache/disk_cache.hpp"
#include "runtime/compile/worker_pool.hpp"
#include "runtime/store/counters.hpp"
#include "runtime/store/kernel_request.hpp"

namespace kiln::core {

// Compiles kernels into the cache, one process at a time for each key. Needs no device. Thread-safe.
class Builder {
 public:
  struct Built {
    Entry entry;
    bool compiled;  // rather than found
  };

  // What to do if the cache cannot be written, or already has the entry.
  enum class Purpose : std::uint8_t {
    kLaunch,          // warn once; take it
    kReplaceRefused,  // warn once; replace it
    kPrecompile,      // throw; take it
  };

  Builder(const Settings& settings, const DiskCache& cache, Counters& counters)
      : settings_(settings), cache_(cache), counters_(counters) {}

  // `driver_major` is as for find_compiler.
  Built build(const KernelRequest& request, Purpose purpose, int driver_major = 0);

  // Empty if that compiler is not installed.
  std::optional<Digest> compiler_identity(Backend backend, int driver_major);

  // Ends the waits and compiles that are under way, for good.
  void cancel();

 private:
  const Compiler& compiler_for(Backend backend, int driver_major);
  FileLock::KeepWaiting patience_for(const KernelRequest& request, const Digest& compiler,
                                     bool& was_interrupted) const;
  Entry compile(const KernelRequest& request, int driver_major);
  void tolerate(const Error& error, Purpose purpose);

  const Settings& settings_;
  const DiskCache& cache_;
  Counters& counters_;
  WorkerPool workers_;
  Mutex mutex_;
  std::map<std::pair<Backend, int>, Compiler> compilers_;
  std::atomic<bool> warned_of_cache_ = false;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace kiln::core
