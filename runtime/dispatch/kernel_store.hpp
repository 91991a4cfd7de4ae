#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "cache/disk_cache.hpp"
#include "runtime/compile/worker_pool.hpp"
#include "runtime/device/device.hpp"
#include "runtime/dispatch/entry_metadata.hpp"

namespace kiln::core {

// The miss path: memory, then the disk cache, then a compiler. Thread-safe; threads that want the same key
// wait for one compile, and delay no others.
class KernelStore {
 public:
  explicit KernelStore(const Settings& settings) : settings_(settings), cache_(settings.cache_dir.value) {}

  // A kernel for each of the variant's steps.
  const Kernels& load(const KernelRequest& request, Device& device);

  struct Precompiled {
    Entry entry;
    bool compiled;  // rather than found
  };

  // Sees that the cache holds the kernel, which needs no device. Throws if the cache cannot take it.
  Precompiled precompile(const KernelRequest& request);

  const DiskCache& cache() const { return cache_; }
  kiln_stats stats() const;

 private:
  struct Stored {
    std::mutex mutex;
    Binary binary;
    bool compiled_here = false;
  };

  Stored& stored_under(const Digest& key);
  const Compiler& compiler_for(Backend backend, int driver_major);
  std::optional<Digest> identity_of_compiler(Backend backend, int driver_major);
  std::optional<Entry> find_for_device(const KernelRequest& request, int driver_major);
  void count_disk_hit();
  Entry compile(const KernelRequest& request, int driver_major);
  void publish(const Entry& entry);

  const Settings& settings_;
  DiskCache cache_;
  WorkerPool workers_;

  mutable std::mutex mutex_;
  std::map<Digest, Stored> stored_;
  std::map<Backend, Compiler> compilers_;
  kiln_stats stats_{sizeof(kiln_stats), 0, 0, 0};
  std::atomic<bool> warned_of_cache_ = false;
};

}  // namespace kiln::core
