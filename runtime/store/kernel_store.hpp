#pragma once

#include <set>

#include "cache/bundle.hpp"
#include "runtime/device/device.hpp"
#include "runtime/store/builder.hpp"
#include "runtime/store/entry_metadata.hpp"

namespace kiln::core {

// The miss path: memory, the bundles, the caches, the remote store, and then a compiler. Thread-safe; threads
// that want the same key wait for one compile, and delay no others.
class KernelStore {
 public:
  // A bundle that cannot be opened costs a warning.
  explicit KernelStore(const Settings& settings);

  // A kernel for each of the variant's steps. Throws KILN_NOT_PRECOMPILED if that would take a compile and
  // there may be none, or if the store is frozen against new kernels.
  const Kernels& load(const KernelRequest& request, Device& device);

  enum class Reach : std::uint8_t { kMemory, kDisk };

  // The same, if it is within that reach and takes no wait for another thread; otherwise null.
  const Kernels* load_if_at_hand(const KernelRequest& request, Device& device, Reach reach);

  // The module's kernels that were loaded or are in a bundle. They are listed only with KILN_JIT=background.
  std::vector<const KernelSummary*> kernels_of(const std::string& module) const;

  // Loads a bundle's entry ahead of any call, if it is one that the device can run.
  void preload(const Entry& entry, Device& device);

  // Sees that the cache holds the kernel, whatever KILN_JIT says. Throws if the cache cannot take it, or if
  // its target could not launch it.
  Builder::Built precompile(const KernelRequest& request);

  // The binary that such a device would be given from the cache or its compiler, whatever KILN_JIT says.
  Entry build_for(const KernelRequest& request, const DeviceFacts& device) {
    return builder_.build(request, Builder::Purpose::kLaunch, device.driver_major).entry;
  }

  void freeze(kiln_freeze mode) { frozen_ = mode; }
  bool refuses_new_kernels() const { return frozen_ == KILN_FROZEN_REFUSING; }
  void cancel() { builder_.cancel(); }
  bool is_cancelled() const { return builder_.is_cancelled(); }

  // Logs a problem, unless it has done so before.
  void warn_once(const std::string& problem);

  // Writes the cache's counts, and gives callbacks a moment to catch up.
  void flush();

  Monitor& monitor() { return monitor_; }
  RemoteStore& remote() { return builder_.remote(); }

  const DiskCache& cache() const { return cache_; }
  // The read-only ones, and last that one.
  const std::vector<DiskCache>& caches() const { return builder_.caches(); }
  std::span<const Bundle> bundles() const { return bundles_; }
  const std::vector<std::string>& bundle_problems() const { return bundle_problems_; }
  kiln_stats stats() const { return monitor_.stats(); }
  kiln_stats stats(const std::string& module) const { return monitor_.stats(module); }

 private:
  class Search;

  // A binary that was loaded, or compiled here.
  struct InMemory {
    InMemory(Entry entry, std::vector<EntryPoint> entries);

    std::vector<Dependency> dependencies;
    Digest key;  // for the device, which may be given two binaries of one kernel if a header has changed
    Binary binary;
    std::vector<EntryPoint> entries;
    bool is_exact = false;  // whether every header must be as it was, as for an entry of the cache
  };

  SlowMutex& turn_for(const Digest& key);
  std::optional<InMemory> recall(const Digest& key) const;
  void remember(const Digest& key, const InMemory& loaded);
  void list(const Digest& key, std::string_view metadata);

  // Kiln cannot keep the text of a header that the compiler finds, so it refuses a kernel of another version
  // of one.
  bool has_used(const Variant& variant, const std::vector<Dependency>& headers) const;
  void use(const Variant& variant, const std::vector<Dependency>& headers);

  const Settings& settings_;
  Monitor monitor_;
  DiskCache cache_;
  std::vector<std::string> bundle_problems_;
  std::vector<Bundle> bundles_;
  Builder builder_;
  std::atomic<kiln_freeze> frozen_ = KILN_THAWED;
  std::atomic<bool> has_preloaded_ = false;

  mutable Mutex mutex_;
  std::map<Digest, SlowMutex> turns_;
  std::map<Digest, InMemory> in_memory_;
  std::map<std::string, std::map<Digest, KernelSummary>> listed_;   // by module
  std::map<const Variant*, std::vector<Dependency>> used_headers_;  // sorted
  std::set<std::string> warned_;
};

}  // namespace kiln::core
