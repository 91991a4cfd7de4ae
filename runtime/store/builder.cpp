#include "runtime/store/builder.hpp"

#include <algorithm>
#include <array>

#include "runtime/base/interrupt.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/profiler.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/store/compile_job.hpp"
#include "runtime/store/entry_metadata.hpp"

namespace kiln::core {
namespace {

constexpr double kSecondsInSilence = 5;  // of a wait for another process

}  // namespace

Builder::Builder(const Settings& settings, const DiskCache& cache, Monitor& monitor)
    : settings_(settings),
      cache_(cache),
      usage_(cache.folder()),
      monitor_(monitor),
      remote_(settings, monitor, cancelled_) {
  for (const std::string& folder : split(settings.read_only_caches.value, ':')) {
    caches_.emplace_back(folder);
    if (std::error_code ignored; !fs::is_directory(folder, ignored))
      log(LogLevel::kWarn, fmt::format("{}, in KILN_READ_ONLY_CACHES, is not a folder{}", folder,
                                       settings.read_only_caches.colon_advice()));
  }
  caches_.push_back(cache);
}

void Builder::count_hit(std::string_view module, Layer layer, bool may_be_written) {
  if (layer == Layer::kBundle) monitor_.add(module, &kiln_stats::bundle_hits);
  if (layer == Layer::kReadOnlyCache || layer == Layer::kCache) monitor_.add(module, &kiln_stats::disk_hits);
  if (layer == Layer::kRemote) monitor_.add(module, &kiln_stats::remote_hits);
  if (layer == Layer::kCache && may_be_written) usage_.add({.hits = 1});
}

const Compiler& Builder::compiler_for(Backend backend, int driver_major) {
  const std::scoped_lock lock(mutex_);
  const std::pair which(backend, driver_major);
  if (const auto known = compilers_.find(which); known != compilers_.end()) return known->second;
  return compilers_.emplace(which, find_compiler(backend, settings_, driver_major)).first->second;
}

std::optional<Digest> Builder::compiler_identity(Backend backend, int driver_major) try {
  return compiler_for(backend, driver_major).identity;
} catch (const Error& error) {
  log(LogLevel::kDebug, error.what());
  return std::nullopt;
}

void Builder::cancel() {
  cancelled_ = true;
  workers_.cancel();
}

Entry Builder::compile(const KernelRequest& request, int driver_major) {
  const ProfiledRange range("compile", request.module.name);
  const Stopwatch stopwatch;
  Entry entry;
  try {
    const Compiler& compiler = compiler_for(request.unit.target.backend, driver_major);
    const fs::path sources = request.unit.options.debugging.lines ? cache_.folder().prepare_sources() : "";
    entry = compile_kernel(request, compiler, workers_, settings_.compile_timeout_seconds, sources);
  } catch (const Error& error) {
    const std::string message = fmt::format("cannot compile {}:\n{}", request.describe(), error.what());
    if (!cancelled_) {
      monitor_.add(request.module.name, &kiln_stats::failed_compiles);
      monitor_.report({KILN_EVENT_FAILURE, request.facts(), stopwatch.seconds(), "", message});
    }
    throw Error(error.status(), message);
  }
  log(LogLevel::kInfo, fmt::format("compiled {} in {:.2f} s, for {}", request.describe(), stopwatch.seconds(),
                                   request.module.name));
  monitor_.add(request.module.name, &kiln_stats::compiles);
  monitor_.add(request.module.name, &kiln_stats::compile_seconds, stopwatch.seconds());
  monitor_.report({KILN_EVENT_COMPILE, request.facts(), stopwatch.seconds()});
  return entry;
}

std::string Builder::changed_header(const KernelRequest& request, const std::vector<Dependency>& dependencies,
                                    bool exactly, int driver_major) {
  if (dependencies.empty()) return {};
  const Backend backend = request.unit.target.backend;
  return core::changed_header(
      request, dependencies,
      exactly && compiler_identity(backend, driver_major) ? &compiler_for(backend, driver_major) : nullptr);
}

// The entry may also appear while the lock is still held: from a holder that then stopped, or a waiter that
// gave up.
FileLock::KeepWaiting Builder::patience_for(const KernelRequest& request, const Digest& compiler,
                                            bool& was_interrupted) const {
  const double limit = settings_.lock_timeout_seconds;
  return [&, compiler, limit, said = false](double seconds, int holder) mutable {
    if (seconds > std::min(kSecondsInSilence, limit / 2) && !std::exchange(said, true)) {
      log(LogLevel::kWarn,
          fmt::format(
              "waiting for process {} to compile {}; after {} s (KILN_LOCK_TIMEOUT) it is compiled here",
              holder, request.describe(), limit));
    }
    was_interrupted = is_interrupted();
    return !was_interrupted && seconds < limit && !cancelled_ &&
           (request.unit.options.reads_files || !cache_.find(request.key, compiler));
  };
}

void Builder::tolerate(const Error& error, Purpose purpose) {
  constexpr std::string_view kAdvice = "set KILN_CACHE_DIR to a writable folder";
  if (purpose == Purpose::kPrecompile) fail(error.status(), "{}; {}", error.what(), kAdvice);
  if (warned_of_cache_.exchange(true)) return;
  log(LogLevel::kWarn,
      fmt::format("{}. Kernels will be compiled again by every process; {}", error.what(), kAdvice));
}

void Builder::keep(const Entry& entry, Purpose purpose) try {
  // One that is there already may have been compiled from other headers.
  cache_.publish(entry, purpose == Purpose::kReplaceRefused || !dependencies_in(entry.metadata).empty());
  usage_.add({.misses = 1});
} catch (const Error& error) {
  tolerate(error, purpose);
}

Builder::Built Builder::build(const KernelRequest& request, Purpose purpose, int driver_major) {
  const std::optional<Digest> compiler = compiler_identity(request.unit.target.backend, driver_major);
  const auto is_stale = [&](const Entry& entry, bool exactly) {
    return request.unit.options.reads_files &&
           !changed_header(request, dependencies_in(entry.metadata), exactly, driver_major).empty();
  };
  const auto from_caches = [&]() -> std::optional<Built> {
    if (purpose == Purpose::kReplaceRefused) return std::nullopt;
    for (const DiskCache& cache : caches_) {
      const bool is_own = &cache == &caches_.back();
      auto entry =
          cache.find(request.key, compiler, is_own ? DiskCache::Access::kUse : DiskCache::Access::kPeek);
      if (!entry || is_stale(*entry, true)) continue;
      const Layer layer = is_own ? Layer::kCache : Layer::kReadOnlyCache;
      count_hit(request.module.name, layer, true);
      return Built{std::move(*entry), layer};
    }
    return std::nullopt;
  };
  // A launch has looked already.
  if (std::optional<Built> found = purpose == Purpose::kPrecompile ? from_caches() : std::nullopt)
    return std::move(*found);
  if (!compiler) return {compile(request, driver_major), Layer::kCompiler};

  std::unique_ptr<FileLock> lock;
  bool was_interrupted = false;
  try {
    lock = cache_.lock(request.key, patience_for(request, *compiler, was_interrupted));
  } catch (const Error& error) {
    tolerate(error, purpose);
  }
  if (was_interrupted) fail_interrupted();
  // Having had to wait proves nothing: the holder may have died.
  if (std::optional<Built> found = from_caches()) return std::move(*found);

  RemoteStore::Claim claim;
  std::optional<Entry> shared = purpose == Purpose::kPrecompile ? remote_.get(request) : std::nullopt;
  if (!shared && purpose != Purpose::kReplaceRefused) shared = remote_.await_or_claim(request, claim);
  if (shared && is_stale(*shared, purpose == Purpose::kPrecompile)) shared.reset();
  // What is precompiled must not depend on which compilers others have.
  if (shared && (purpose != Purpose::kPrecompile || shared->compiler == *compiler)) {
    count_hit(request.module.name, Layer::kRemote, true);
    keep(*shared, purpose);
    return {std::move(*shared), Layer::kRemote};
  }
  Entry entry = compile(request, driver_major);
  keep(entry, purpose);
  if (!shared) remote_.put(request, entry);
  return {std::move(entry), Layer::kCompiler};
}

}  // namespace kiln::core
