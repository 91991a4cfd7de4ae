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

std::string describe(const KernelRequest& request) {
  return fmt::format("{} (variant {}) for {}", request.module.sources.describe(request.variant.source),
                     request.variant.name, request.unit.target.name);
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

Digest cache_key(const TranslationUnit& unit) {
  const std::vector<std::string> flags = compiler_flags(unit);
  FieldHasher hasher;
  hasher.add(std::to_string(kEntryFormatVersion))
      .add(unit.target.name)
      .add(unit.source)
      .add(std::to_string(flags.size()));
  for (const std::string& flag : flags) hasher.add(flag);
  for (const SourceFile& header : unit.headers) hasher.add(header.name).add(header.text);
  return hasher.digest();
}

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

void KernelStore::fetch(const KernelRequest& request, const Digest& key, int driver_major, Stored& stored) {
  if (stored.binary) return;
  std::optional<Digest> identity;
  try {
    identity = compiler_for(request.unit.target.backend, driver_major).identity;
  } catch (const Error& error) {
    // With no compiler here, another's entry is better than none. If there is none, compiling reports this.
    log(LogLevel::kDebug, error.what());
  }
  std::optional<Entry> entry = cache_.find(key, identity);
  if (!entry) return compile(request, key, driver_major, stored);
  stored.binary = std::make_shared<std::string>(std::move(entry->binary));
  const std::scoped_lock lock(mutex_);
  ++stats_.disk_hits;
}

void KernelStore::compile(const KernelRequest& request, const Digest& key, int driver_major, Stored& stored) {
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
    fail(error.status(), "cannot compile {}:\n{}{}", describe(request), error.what(), hint_for(reply.log));
  }
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  log(LogLevel::kInfo, fmt::format("compiled {} in {:.2f} s", describe(request), seconds));
  publish({key, compiler->identity, entry_metadata(request, *compiler, reply, seconds), reply.binary});
  stored.binary = std::make_shared<std::string>(std::move(reply.binary));
  stored.compiled_here = true;
  const std::scoped_lock lock(mutex_);
  ++stats_.compiles;
  stats_.compile_seconds += seconds;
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

std::string KernelStore::binary(const KernelRequest& request) {
  const Digest key = cache_key(request.unit);
  Stored& stored = stored_under(key);
  const std::scoped_lock lock(stored.mutex);
  fetch(request, key, 0, stored);
  return *stored.binary;
}

const Kernels& KernelStore::load(const KernelRequest& request, Device& device) {
  const Digest key = cache_key(request.unit);
  Stored& stored = stored_under(key);
  const std::scoped_lock lock(stored.mutex);
  fetch(request, key, device.facts().driver_major, stored);
  const std::vector<EntryPoint> entries = entry_points(request);
  try {
    return device.load(key, stored.binary, entries);
  } catch (const Error& error) {
    if (stored.compiled_here || error.status() != KILN_DEVICE_ERROR) throw;
    log(LogLevel::kWarn, fmt::format("compiling {} again, since its cached binary failed: {}",
                                     describe(request), error.what()));
  }
  compile(request, key, device.facts().driver_major, stored);
  return device.load(key, stored.binary, entries);
}

}  // namespace kiln::core
