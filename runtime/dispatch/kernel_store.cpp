#include "runtime/dispatch/kernel_store.hpp"

#include <chrono>

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"

namespace kiln::core {
namespace {

std::vector<EntryPoint> entry_points(const KernelRequest& request) {
  std::vector<EntryPoint> entries;
  for (const Step& step : request.variant.steps) {
    const ExprNode& shared = *step.launch.shared.expr;
    entries.push_back({step.entry, shared.opcode != Opcode::kConstant || shared.value != 0});
  }
  return entries;
}

std::string_view hint_for(std::string_view log) {
  const bool lacks_header = log.find("file not found") != std::string_view::npos ||
                            log.find("open source file") != std::string_view::npos;
  return lacks_header ? "Kernels have no standard or vendor headers: kiln::f16, kiln::bf16, kiln::u32 and "
                        "their kin need none. "
                        "Your own are looked for beside the source and the config."
                      : "";
}

}  // namespace

KernelStore::Stored& KernelStore::stored_under(const Digest& key) {
  const std::scoped_lock lock(mutex_);
  return stored_[key];
}

const Compiler& KernelStore::compiler_for(Backend backend, int driver_major) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = compilers_.find(backend); known != compilers_.end()) return known->second;
  return compilers_.emplace(backend, find_compiler(backend, settings_, driver_major)).first->second;
}

kiln_stats KernelStore::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

std::optional<Digest> KernelStore::identity_of_compiler(Backend backend, int driver_major) try {
  return compiler_for(backend, driver_major).identity;
} catch (const Error& error) {
  // With no compiler here, another's entry is better than none. If there is none, compiling reports this.
  log(LogLevel::kDebug, error.what());
  return std::nullopt;
}

// Precompiling for gfx942 must serve a gfx942:sramecc+:xnack-. An older GPU's code may be slower, so that is
// taken only when there is nothing to compile with.
std::optional<Entry> KernelStore::find_for_device(const KernelRequest& request, int driver_major) {
  const Target& target = request.unit.target;
  const std::optional<Digest> compiler = identity_of_compiler(target.backend, driver_major);
  if (std::optional<Entry> entry = cache_.find(request.key, compiler)) return entry;
  for (const Target& other : target.substitutes()) {
    if (compiler && other.processor != target.processor) continue;
    if (std::optional<Entry> entry = cache_.find(request.retargeted(other).key, compiler)) return entry;
  }
  return std::nullopt;
}

void KernelStore::count_disk_hit() {
  const std::scoped_lock lock(mutex_);
  ++stats_.disk_hits;
}

Entry KernelStore::compile(const KernelRequest& request, int driver_major) {
  const TranslationUnit& unit = request.unit;
  const auto start = std::chrono::steady_clock::now();
  const Compiler* compiler = nullptr;
  CompileReply reply;
  try {
    compiler = &compiler_for(unit.target.backend, driver_major);
    reply = workers_.compile(*compiler, {unit.source, unit.headers, compiler_flags(unit)},
                             settings_.compile_timeout_seconds);
    if (reply.status != KILN_OK) throw Error(reply.status, reply.log);
  } catch (const Error& error) {
    fail(error.status(), "cannot compile {}:\n{}{}", request.describe(), error.what(), hint_for(reply.log));
  }
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  log(LogLevel::kInfo, fmt::format("compiled {} in {:.2f} s", request.describe(), seconds));
  std::string metadata = entry_metadata(request, *compiler, reply, seconds);
  const std::scoped_lock lock(mutex_);
  ++stats_.compiles;
  stats_.compile_seconds += seconds;
  return {request.key, compiler->identity, std::move(metadata), std::move(reply.binary)};
}

void KernelStore::publish(const Entry& entry) {
  try {
    cache_.publish(entry);
  } catch (const Error& error) {
    if (warned_of_cache_.exchange(true)) return;
    log(LogLevel::kWarn,
        fmt::format("{}. Kernels will be compiled again by every process; set KILN_CACHE_DIR to a "
                    "writable folder",
                    error.what()));
  }
}

KernelStore::Precompiled KernelStore::precompile(const KernelRequest& request) {
  if (std::optional<Entry> entry =
          cache_.find(request.key, identity_of_compiler(request.unit.target.backend, 0))) {
    count_disk_hit();
    return {std::move(*entry), false};
  }
  Entry entry = compile(request, 0);
  cache_.publish(entry);
  return {std::move(entry), true};
}

const Kernels& KernelStore::load(const KernelRequest& request, Device& device) {
  const int driver_major = device.facts().driver_major;
  Stored& stored = stored_under(request.key);
  const std::scoped_lock lock(stored.mutex);
  const auto compile_here = [&] {
    Entry entry = compile(request, driver_major);
    publish(entry);
    stored.binary = std::make_shared<std::string>(std::move(entry.binary));
    stored.compiled_here = true;
  };
  const auto load_stored = [&]() -> const Kernels& {
    try {
      return device.load(request.key, stored.binary, entry_points(request));
    } catch (const Error& error) {
      fail_in(fmt::format("on {} ({})", device.facts().name, device.facts().target.name), error);
    }
  };
  if (!stored.binary) {
    if (std::optional<Entry> entry = find_for_device(request, driver_major)) {
      stored.binary = std::make_shared<std::string>(std::move(entry->binary));
      count_disk_hit();
    } else {
      compile_here();
    }
  }
  try {
    return load_stored();
  } catch (const Error& error) {
    if (stored.compiled_here || error.status() != KILN_DEVICE_ERROR) throw;
    log(LogLevel::kWarn, fmt::format("compiling {} again, since its cached binary failed {}",
                                     request.describe(), error.what()));
  }
  compile_here();
  return load_stored();
}

}  // namespace kiln::core
