#include "runtime/store/kernel_store.hpp"

#include "runtime/base/log.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/store/entry_metadata.hpp"
#include "runtime/store/launch_check.hpp"

namespace kiln::core {
namespace {

// A driver loads code from any minor release of its own major, and from none of a later one.
std::string driver_mismatch(const Entry& entry, const DeviceFacts& device) {
  const std::string_view release = nvrtc_release_in(entry.metadata);
  if (parse_number<int>(release.substr(0, release.find('.'))).value_or(0) <= device.driver_major) return {};
  return fmt::format(
      "it was compiled by NVRTC {}, and the driver supports CUDA {}; update the driver, or compile with "
      "NVRTC {}",
      release, device.driver_major, device.driver_major);
}

CacheFolder::Origin origin_of(const Setting& cache_dir) {
  return cache_dir.is_default() ? CacheFolder::Origin::kDefault : CacheFolder::Origin::kNamed;
}

}  // namespace

// One kernel's way through the layers. A stored binary that the device cannot load is passed over, like one
// that is not there.
class KernelStore::Search {
 public:
  Search(KernelStore& store, const KernelRequest& request, Device& device)
      : store_(store),
        request_(request),
        device_(device),
        facts_(device.facts()),
        candidates_{{request.unit.target, request.key}} {}

  const Kernels& run() {
    if (const auto known = store_.recall(request_.key)) return load(*known);
    for (std::size_t i = 1; store_.has_preloaded_ && has_candidate(i); ++i) {
      if (const auto known = store_.recall(candidates_[i].key)) return load(*known);
    }
    if (const kiln_freeze frozen = store_.frozen_; frozen != KILN_THAWED) {
      store_.counters_.add(&kiln_stats::misses_while_frozen);
      if (frozen == KILN_FROZEN_REFUSING) refuse("the runtime is frozen, and had not loaded it");
    }
    if (const Kernels* kernels = from_bundles()) return *kernels;
    if (const Kernels* kernels = from_cache()) return *kernels;
    store_.counters_.add(&kiln_stats::misses);
    if (!store_.settings_.may_compile) refuse("KILN_JIT is off, and no bundle or cache has it");
    for (const std::string& reason : passed_over_) store_.warn_once(reason);
    return from_compiler();
  }

 private:
  // The device's own target comes first. Its substitutes take rendering, so they wait until that has missed.
  bool has_candidate(std::size_t index) {
    if (index == 1 && candidates_.size() == 1) candidates_ = request_.compatible_keys();
    return index < candidates_.size();
  }

  const Kernels& load(const InMemory& stored) try {
    const Kernels& kernels = device_.load(stored.key, stored.binary, entry_points(request_.variant));
    store_.remember(request_.key, stored);
    return kernels;
  } catch (const Error& error) {
    fail_in(fmt::format("on {} ({})", facts_.name, facts_.target.name), error);
  }

  const Kernels* try_to_load(Entry entry, const Target& target, const std::string& place) {
    std::string problem = driver_mismatch(entry, facts_);
    try {
      if (problem.empty()) return &load({entry.key, std::make_shared<std::string>(std::move(entry.binary))});
    } catch (const Error& error) {
      if (error.status() != KILN_DEVICE_ERROR) throw;
      problem = error.what();
    }
    passed_over_.push_back(fmt::format("passing over the binary of {} for {} in {}: {}", request_.module.name,
                                       target.name, place, problem));
    return nullptr;
  }

  const Kernels* from_bundles() {
    for (std::size_t i = 0; !store_.bundles_.empty() && has_candidate(i); ++i) {
      for (const Bundle& bundle : store_.bundles_) {
        std::optional<Entry> entry;
        try {
          entry = bundle.find(candidates_[i].key);
        } catch (const Error& error) {
          passed_over_.emplace_back(error.what());
        }
        const Kernels* kernels =
            entry ? try_to_load(std::move(*entry), candidates_[i].target, bundle.path()) : nullptr;
        if (kernels == nullptr) continue;
        store_.counters_.add(&kiln_stats::bundle_hits);
        return kernels;
      }
    }
    return nullptr;
  }

  // With nothing to compile with, another compiler's entry is better than none, and so is an older GPU's
  // code.
  const Kernels* from_cache() {
    const bool may_compile = store_.settings_.may_compile;
    const auto compiler = may_compile
                              ? store_.builder_.compiler_identity(facts_.target.backend, facts_.driver_major)
                              : std::nullopt;
    for (std::size_t i = 0; has_candidate(i); ++i) {
      const auto& [target, key] = candidates_[i];
      if (compiler && target.processor != facts_.target.processor) continue;
      auto entry =
          store_.cache_.find(key, compiler, may_compile ? DiskCache::Access::kUse : DiskCache::Access::kPeek);
      if (!entry) continue;
      if (const Kernels* kernels = try_to_load(std::move(*entry), target, "the cache")) {
        store_.counters_.add(&kiln_stats::disk_hits);
        return kernels;
      }
      cache_was_refused_ = true;
    }
    return nullptr;
  }

  // What is compiled here is remembered even if it does not load, so that no call compiles it again.
  const Kernels& from_compiler() {
    const auto purpose = cache_was_refused_ ? Builder::Purpose::kReplaceRefused : Builder::Purpose::kLaunch;
    Entry entry = store_.builder_.build(request_, purpose, facts_.driver_major).entry;
    const InMemory compiled{entry.key, std::make_shared<std::string>(std::move(entry.binary))};
    store_.remember(request_.key, compiled);
    return load(compiled);
  }

  [[noreturn]] void refuse(std::string_view why) const {
    std::string message = fmt::format("the kernel {}, key {}, is not at hand: {}", request_.describe(),
                                      request_.key.hex(), why);
    for (const auto* reasons : {&store_.bundle_problems(), &passed_over_}) {
      for (const std::string& reason : *reasons) message += "\n  " + reason;
    }
    throw Error(KILN_NOT_PRECOMPILED, message);
  }

  KernelStore& store_;
  const KernelRequest& request_;
  Device& device_;
  const DeviceFacts& facts_;
  std::vector<KernelRequest::CompatibleKey> candidates_;
  std::vector<std::string> passed_over_;
  bool cache_was_refused_ = false;
};

KernelStore::KernelStore(const Settings& settings)
    : settings_(settings),
      cache_(settings.cache_dir.value, origin_of(settings.cache_dir), settings.cache_max_bytes),
      builder_(settings, cache_, counters_) {
  for (const std::string& path : split(settings.bundles.value, ':')) {
    try {
      bundles_.emplace_back(path);
    } catch (const Error& error) {
      bundle_problems_.push_back(
          fmt::format("skipping a bundle in KILN_BUNDLES: {}{}", error.what(),
                      error.status() == KILN_NOT_FOUND ? settings.bundles.colon_advice() : ""));
      log(LogLevel::kWarn, bundle_problems_.back());
    }
  }
}

SlowMutex& KernelStore::turn_for(const Digest& key) {
  const std::scoped_lock lock(mutex_);
  return turns_[key];
}

std::optional<KernelStore::InMemory> KernelStore::recall(const Digest& key) const {
  const std::scoped_lock lock(mutex_);
  const auto known = in_memory_.find(key);
  return known != in_memory_.end() ? std::optional(known->second) : std::nullopt;
}

void KernelStore::remember(const Digest& key, const InMemory& loaded) {
  const std::scoped_lock lock(mutex_);
  in_memory_.emplace(key, loaded);
}

void KernelStore::warn_once(const std::string& problem) {
  const std::scoped_lock lock(mutex_);
  if (warned_.insert(problem).second) log(LogLevel::kWarn, problem);
}

const Kernels& KernelStore::load(const KernelRequest& request, Device& device) {
  const std::scoped_lock turn(turn_for(request.key));
  const Stopwatch stopwatch;
  const Kernels& kernels = Search(*this, request, device).run();
  counters_.add(&kiln_stats::cold_seconds, stopwatch.seconds());
  return kernels;
}

Builder::Built KernelStore::precompile(const KernelRequest& request) {
  check_fixed_launches(request);
  Builder::Built built = builder_.build(request, Builder::Purpose::kPrecompile);
  check_launchable(request, built.entry);
  return built;
}

void KernelStore::preload(Entry entry, Device& device) {
  const Stopwatch stopwatch;
  const auto [target, entries] = load_requirements_in(entry.metadata);
  if (!target.runs_on(device.facts().target)) return;
  if (const std::string mismatch = driver_mismatch(entry, device.facts()); !mismatch.empty())
    fail(KILN_DEVICE_ERROR, "cannot preload the entry {}: {}", entry.key.hex(), mismatch);
  const InMemory loaded{entry.key, std::make_shared<std::string>(std::move(entry.binary))};
  device.load(loaded.key, loaded.binary, entries);
  remember(loaded.key, loaded);
  has_preloaded_ = true;
  counters_.add(&kiln_stats::bundle_hits);
  counters_.add(&kiln_stats::cold_seconds, stopwatch.seconds());
}

}  // namespace kiln::core
