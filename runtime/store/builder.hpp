#pragma once

#include <atomic>
#include <map>

#include "cache/disk_cache.hpp"
#include "cache/usage.hpp"
#include "runtime/compile/dependencies.hpp"
#include "runtime/compile/worker_pool.hpp"
#include "runtime/store/kernel_request.hpp"
#include "runtime/store/remote.hpp"

namespace kiln::core {

// Where a kernel came from.
enum class Layer : std::uint8_t { kMemory, kBundle, kReadOnlyCache, kCache, kRemote, kCompiler };

// Compiles kernels into the cache, one process at a time for each key. Needs no device. Thread-safe.
class Builder {
 public:
  struct Built {
    Entry entry;
    Layer layer;
  };

  // What to do if the cache cannot be written, or already has the entry.
  enum class Purpose : std::uint8_t {
    kLaunch,          // warn once; take it
    kReplaceRefused,  // warn once; replace it
    kPrecompile,      // throw; take it
  };

  Builder(const Settings& settings, const DiskCache& cache, Monitor& monitor);

  // The read-only ones, and last the one that is written.
  const std::vector<DiskCache>& caches() const { return caches_; }

  // The path of a header that has changed since such a kernel was compiled, or nothing. Unless it must be
  // `exactly` as the installed compiler would build it now, only the module's own headers count.
  std::string changed_header(const KernelRequest& request, const std::vector<Dependency>& dependencies,
                             bool exactly, int driver_major = 0);

  // Puts an entry in the cache.
  void keep(const Entry& entry, Purpose purpose);

  // In the statistics, and if the cache `may_be_written` in its own.
  void count_hit(std::string_view module, Layer layer, bool may_be_written);

  // `driver_major` is as for find_compiler.
  Built build(const KernelRequest& request, Purpose purpose, int driver_major = 0);

  // Empty if that compiler is not installed.
  std::optional<Digest> compiler_identity(Backend backend, int driver_major);

  // Ends the waits and compiles that are under way, for good.
  void cancel();
  bool is_cancelled() const { return cancelled_; }

  RemoteStore& remote() { return remote_; }
  UsageCounter& usage() { return usage_; }

 private:
  const Compiler& compiler_for(Backend backend, int driver_major);
  FileLock::KeepWaiting patience_for(const KernelRequest& request, const Digest& compiler,
                                     bool& was_interrupted) const;
  Entry compile(const KernelRequest& request, int driver_major);
  void tolerate(const Error& error, Purpose purpose);

  const Settings& settings_;
  const DiskCache& cache_;
  std::vector<DiskCache> caches_;
  UsageCounter usage_;
  Monitor& monitor_;
  WorkerPool workers_;
  Mutex mutex_;
  std::map<std::pair<Backend, int>, Compiler> compilers_;
  std::atomic<bool> warned_of_cache_ = false;
  std::atomic<bool> cancelled_ = false;
  RemoteStore remote_;
};

}  // namespace kiln::core
