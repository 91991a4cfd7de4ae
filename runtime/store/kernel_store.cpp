#include "runtime/store/kernel_store.hpp"

#include "runtime/base/log.hpp"
#include "runtime/base/profiler.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/store/launch_check.hpp"

namespace kiln::core {
namespace {

// In Layer's order.
constexpr auto kLayerNames =
    std::to_array({"memory", "bundle", "read-only cache", "cache", "remote", "compiler"});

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

KernelStore::InMemory::InMemory(Entry entry, std::vector<EntryPoint> entries)
    : dependencies(dependencies_in(entry.metadata)),
      key(dependencies.empty() ? entry.key : Digest::of(entry.binary)),
      binary(std::make_shared<std::string>(std::move(entry.binary))),
      entries(std::move(entries)) {}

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
    if (const Kernels* kernels = from_memory()) return *kernels;
    count_if_frozen();
    if (store_.refuses_new_kernels()) refuse("the runtime is frozen, and had not loaded it");
    for (const auto layer : {&Search::from_bundles, &Search::from_caches, &Search::from_remote}) {
      if (const Kernels* kernels = (this->*layer)()) return *kernels;
    }
    count(&kiln_stats::misses);
    store_.monitor_.report({KILN_EVENT_MISS, request_.facts(), stopwatch_.seconds()});
    if (!may_compile_) refuse("KILN_JIT is off, and no bundle or cache has it");
    for (const std::string& reason : passed_over_) store_.warn_once(reason);
    return from_compiler();
  }

  // A miss is left for `run` to count.
  const Kernels* run_at_hand(Reach reach) {
    if (const Kernels* kernels = from_memory()) return kernels;
    if (reach == Reach::kMemory || store_.refuses_new_kernels()) return nullptr;
    const Kernels* kernels = from_bundles();
    if (kernels == nullptr) kernels = from_caches();
    if (kernels != nullptr) count_if_frozen();
    return kernels;
  }

 private:
  void count(std::uint64_t kiln_stats::* field) { store_.monitor_.add(request_.module.name, field); }

  void count_if_frozen() {
    if (store_.frozen_ != KILN_THAWED) count(&kiln_stats::misses_while_frozen);
  }

  // The device's own target comes first. Its substitutes take rendering, so they wait until that has missed.
  bool has_candidate(std::size_t index) {
    if (index == 1 && candidates_.size() == 1) candidates_ = request_.compatible_keys();
    return index < candidates_.size();
  }

  const Kernels& load(const InMemory& stored, Layer layer) try {
    store_.use(request_.variant, stored.dependencies);
    const Kernels& kernels = device_.load(stored.key, stored.binary, stored.entries);
    store_.remember(request_.key, stored);
    store_.monitor_.add(request_.module.name, &kiln_stats::cold_seconds, stopwatch_.seconds());
    if (layer != Layer::kMemory && store_.monitor_.listener.is_set())
      store_.monitor_.report({KILN_EVENT_LOAD, request_.facts(), stopwatch_.seconds(),
                              kLayerNames[static_cast<std::size_t>(layer)]});
    return kernels;
  } catch (const Error& error) {
    fail_in(fmt::format("on {} ({})", facts_.name, facts_.target.name), error);
  }

  const Kernels* try_to_load(Entry entry, Layer layer, const Target& target, std::string_view place) {
    std::string problem = driver_mismatch(entry, facts_);
    try {
      const Digest key = entry.key;
      const std::string metadata = entry.metadata;
      InMemory stored(std::move(entry), entry_points(request_.variant, metadata));
      stored.is_exact = may_compile_ && (layer == Layer::kCache || layer == Layer::kReadOnlyCache);
      if (const std::string header = changed_header(stored); !header.empty()) {
        // That is the usual course of work on a kernel, and deserves no warning unless a compile is out of
        // the question.
        if (stored.is_exact) return nullptr;
        problem = fmt::format("{} has changed since it was compiled", header);
      }
      if (problem.empty()) {
        const Kernels& kernels = load(stored, layer);
        store_.list(key, metadata);
        return &kernels;
      }
    } catch (const Error& error) {
      if (error.status() != KILN_DEVICE_ERROR && layer != Layer::kRemote) throw;
      problem = error.what();
    }
    passed_over_.push_back(fmt::format("passing over the binary of {} for {} in {}: {}", request_.module.name,
                                       target.name, place, problem));
    was_refused_ |= layer != Layer::kBundle;
    return nullptr;
  }

  std::string changed_header(const InMemory& stored) {
    if (store_.has_used(request_.variant, stored.dependencies)) return {};
    return store_.builder_.changed_header(request_, stored.dependencies, stored.is_exact,
                                          facts_.driver_major);
  }

  const Kernels* counted(const Kernels* kernels, Layer layer) {
    if (kernels != nullptr) store_.builder_.count_hit(request_.module.name, layer, may_compile_);
    return kernels;
  }

  const Kernels* from_memory() {
    for (std::size_t i = 0; i == 0 || (store_.has_preloaded_ && has_candidate(i)); ++i) {
      const auto known = store_.recall(candidates_[i].key);
      if (known && changed_header(*known).empty()) return &load(*known, Layer::kMemory);
    }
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
            entry ? try_to_load(std::move(*entry), Layer::kBundle, candidates_[i].target, bundle.path())
                  : nullptr;
        if (kernels != nullptr) return counted(kernels, Layer::kBundle);
      }
    }
    return nullptr;
  }

  // With nothing to compile with, another compiler's entry is better than none, and so is an older GPU's
  // code.
  const Kernels* from_caches() {
    const auto compiler = may_compile_
                              ? store_.builder_.compiler_identity(facts_.target.backend, facts_.driver_major)
                              : std::nullopt;
    for (std::size_t i = 0; has_candidate(i); ++i) {
      const auto& [target, key] = candidates_[i];
      if (compiler && target.processor != facts_.target.processor) continue;
      for (const DiskCache& cache : store_.builder_.caches()) {
        const bool is_own = &cache == &store_.builder_.caches().back();
        auto entry = cache.find(key, compiler,
                                is_own && may_compile_ ? DiskCache::Access::kUse : DiskCache::Access::kPeek);
        if (!entry) continue;
        const Layer layer = is_own ? Layer::kCache : Layer::kReadOnlyCache;
        const std::string_view place =
            is_own ? std::string_view("the cache") : cache.folder().root().native();
        if (const Kernels* kernels = try_to_load(std::move(*entry), layer, target, place))
          return counted(kernels, layer);
      }
    }
    return nullptr;
  }

  const Kernels* from_remote() {
    const std::optional<Entry> entry = store_.remote().get(request_);
    if (!entry) return nullptr;
    const Kernels* kernels = try_to_load(*entry, Layer::kRemote, facts_.target, "the remote store");
    if (kernels != nullptr && may_compile_) store_.builder_.keep(*entry, purpose());
    return counted(kernels, Layer::kRemote);
  }

  Builder::Purpose purpose() const {
    return was_refused_ ? Builder::Purpose::kReplaceRefused : Builder::Purpose::kLaunch;
  }

  // What is compiled here is remembered even if it does not load, so that no call compiles it again.
  const Kernels& from_compiler() {
    Builder::Built built = store_.builder_.build(request_, purpose(), facts_.driver_major);
    if (built.layer != Layer::kCompiler) {
      if (const Kernels* kernels = try_to_load(std::move(built.entry), built.layer, facts_.target,
                                               "what another process compiled"))
        return *kernels;
      built = store_.builder_.build(request_, Builder::Purpose::kReplaceRefused, facts_.driver_major);
    }
    store_.list(request_.key, built.entry.metadata);
    std::vector<EntryPoint> entries = entry_points(request_.variant, built.entry.metadata);
    InMemory compiled(std::move(built.entry), std::move(entries));
    compiled.is_exact = true;
    store_.remember(request_.key, compiled);
    return load(compiled, Layer::kCompiler);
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
  bool may_compile_ = store_.settings_.may_compile();
  bool was_refused_ = false;  // an entry that a compile is to replace
  Stopwatch stopwatch_;
};

KernelStore::KernelStore(const Settings& settings)
    : settings_(settings),
      cache_(settings.cache_dir.value, origin_of(settings.cache_dir), settings.cache_max_bytes),
      builder_(settings, cache_, monitor_) {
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
  if (settings.jit_mode != Jit::kBackground) return;
  for (const Bundle& bundle : bundles_) try {
      bundle.for_each_slot([&](const Bundle::Slot& slot) { list(slot.key, bundle.entry_in(slot).metadata); });
    } catch (const Error& error) {
      log(LogLevel::kWarn, error.what());
    }
}

void KernelStore::list(const Digest& key, std::string_view metadata) try {
  if (settings_.jit_mode != Jit::kBackground) return;
  KernelSummary kernel = summary_in(metadata);
  const std::scoped_lock lock(mutex_);
  std::map<Digest, KernelSummary>& of_module = listed_[kernel.module];
  of_module.emplace(key, std::move(kernel));
} catch (const Error& error) {
  log(LogLevel::kInfo, error.what());
}

std::vector<const KernelSummary*> KernelStore::kernels_of(const std::string& module) const {
  std::vector<const KernelSummary*> kernels;
  const std::scoped_lock lock(mutex_);
  if (const auto found = listed_.find(module); found != listed_.end()) {
    for (const auto& [key, kernel] : found->second) kernels.push_back(&kernel);
  }
  return kernels;
}

void KernelStore::flush() {
  builder_.usage().save();
  monitor_.listener.flush();
  log_listener().flush();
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
  in_memory_.insert_or_assign(key, loaded);
}

bool KernelStore::has_used(const Variant& variant, const std::vector<Dependency>& headers) const {
  if (headers.empty()) return true;
  const std::scoped_lock lock(mutex_);
  const auto used = used_headers_.find(&variant);
  return used != used_headers_.end() && std::ranges::includes(used->second, headers);
}

void KernelStore::use(const Variant& variant, const std::vector<Dependency>& headers) {
  if (headers.empty()) return;
  const std::scoped_lock lock(mutex_);
  std::vector<Dependency>& used = used_headers_[&variant];
  if (const std::string header = first_disagreement(used, headers); !header.empty())
    fail(KILN_COMPILE_FAILED,
         "the header {} has changed since this runtime ran {} with it. Reload the runtime, or make a new one",
         header, variant.sources.describe(variant.source));
  std::vector<Dependency> both;
  std::ranges::set_union(used, headers, std::back_inserter(both));
  used = std::move(both);
}

void KernelStore::warn_once(const std::string& problem) {
  const std::scoped_lock lock(mutex_);
  if (warned_.insert(problem).second) log(LogLevel::kWarn, problem);
}

const Kernels& KernelStore::load(const KernelRequest& request, Device& device) {
  const std::scoped_lock turn(turn_for(request.key));
  const ProfiledRange range("load", request.module.name);
  return Search(*this, request, device).run();
}

const Kernels* KernelStore::load_if_at_hand(const KernelRequest& request, Device& device, Reach reach) {
  const std::unique_lock turn(turn_for(request.key), std::try_to_lock);
  return turn ? Search(*this, request, device).run_at_hand(reach) : nullptr;
}

Builder::Built KernelStore::precompile(const KernelRequest& request) {
  check_fixed_launches(request);
  Builder::Built built = builder_.build(request, Builder::Purpose::kPrecompile);
  check_launchable(request, built.entry);
  return built;
}

void KernelStore::preload(const Entry& entry, Device& device) {
  const Stopwatch stopwatch;
  const auto [module, variant, target, constants, entries] = summary_in(entry.metadata);
  if (!target.runs_on(device.facts().target)) return;
  if (const std::string mismatch = driver_mismatch(entry, device.facts()); !mismatch.empty())
    fail(KILN_DEVICE_ERROR, "cannot preload the entry {}: {}", entry.key.hex(), mismatch);
  const InMemory loaded(entry, entries);
  device.load(loaded.key, loaded.binary, entries);
  remember(entry.key, loaded);
  has_preloaded_ = true;
  list(entry.key, entry.metadata);
  monitor_.add(module, &kiln_stats::bundle_hits);
  monitor_.add(module, &kiln_stats::cold_seconds, stopwatch.seconds());
  monitor_.report(
      {KILN_EVENT_LOAD, {module, variant, target.name, "", entry.key.hex()}, stopwatch.seconds(), "bundle"});
}

}  // namespace kiln::core
