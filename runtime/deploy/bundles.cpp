#include "runtime/deploy/bundles.hpp"

#include "runtime/base/csv.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/warn.hpp"
#include "runtime/store/compile_job.hpp"
#include "runtime/store/launch_check.hpp"

namespace kiln::core {
namespace {

// Settings pick those of the modules that have all their names.
std::vector<std::string> modules_in(Runtime& runtime, const Bundle& bundle, const CallSet& calls) {
  std::set<std::string> names;
  bundle.for_each_slot(
      [&](const Bundle::Slot& slot) { names.insert(summary_in(bundle.entry_in(slot).metadata).module); });
  const std::vector<Sweep> sweeps = sweeps_in(calls.settings);
  std::erase_if(names, [&](const std::string& name) {
    const Module& module = runtime.modules().find(name);
    return std::ranges::any_of(sweeps, [&](const Sweep& sweep) {
      return sweep.is_for(module) && std::ranges::count(module.symbols(), sweep.name) == 0;
    });
  });
  if (names.empty())
    fail(KILN_INVALID_ARGUMENT, "{} has no kernels{}; name a module or a trace", bundle.path(),
         sweeps.empty() ? "" : " of a module that takes " + describe(calls.settings));
  return {names.begin(), names.end()};
}

// Looks as a device of that target would, and reads what it finds. Empty if the kernel is there and can run.
std::string why_missing(const Bundle& bundle, const KernelRequest& request) try {
  for (const auto& [target, key] : request.compatible_keys()) {
    const std::optional<Entry> entry = bundle.find(key);
    if (!entry) continue;
    if (const std::string header = changed_header(request, dependencies_in(entry->metadata), nullptr);
        !header.empty())
      return fmt::format("{} has changed since it was compiled", header);
    check_launchable(request, *entry);
    return {};
  }
  return "not in the bundle";
} catch (const Error& error) {
  return error.what();
}

}  // namespace

Report Coverage::report() const {
  return {{"covered", is_whole()},
          {"kernels", kernels},
          {"missing", missing},
          {"gaps", gaps},
          {"problems", problems}};
}

kiln_runtime_options options_for_checking(const std::string& bundle) {
  if (bundle.find(':') != std::string::npos)
    fail(KILN_INVALID_ARGUMENT, "KILN_BUNDLES could not name {}, since colons separate its paths", bundle);
  const Bundle must_open(bundle);
  kiln_runtime_options options{};
  options.bundles = bundle.c_str();
  return options;
}

Coverage check_bundle(Runtime& runtime, const std::string& path, CallSet calls, std::vector<Target> targets) {
  const Bundle bundle(path);
  bundle.tuned_rows();
  if (calls.modules.empty() && calls.traces.empty() && !calls.generic)
    calls.modules = modules_in(runtime, bundle, calls);
  const Workload workload(runtime, calls, std::move(targets), /*with_bundled_rows=*/true);
  const std::vector<const Workload::Kernel*> kernels = workload.kernels();
  Coverage coverage{.kernels = kernels.size(), .problems = workload.problems()};
  if (workload.torn_lines() > 0)
    coverage.problems.insert(
        "a call that was cut short cannot be checked; record again, or delete that line");
  std::map<std::pair<std::string, std::string>, std::pair<SweptValues, std::vector<std::string>>> gaps;
  for (const auto* kernel : kernels) {
    const KernelRequest& request = kernel->request;
    const std::string why = why_missing(bundle, request);
    if (why.empty()) continue;
    coverage.missing.push_back(
        {{"key", request.key.hex()},
         {"module", request.module.name},
         {"variant", request.variant.name},
         {"target", request.unit.target.name},
         {"call", request.shape},
         {"sizes", kernel->sizes.empty() ? Report() : Report(kernel->sizes.describe())},
         {"problem", why}});
    auto& [sizes, single_calls] = gaps[{request.module.name, request.unit.target.name}];
    kernel->sizes.empty() ? single_calls.push_back(request.shape) : sizes.add(kernel->sizes);
  }
  for (auto& [subject, gap] : gaps) {
    auto& [sizes, lacking] = gap;
    if (!sizes.empty()) lacking.insert(lacking.begin(), sizes.describe());
    coverage.gaps.push_back(
        fmt::format("{} on {} lacks {}", subject.first, subject.second, join(lacking, "; ")));
  }
  return coverage;
}

// Where several compilers have built a kernel, the entry that was used last is taken.
MergedBundle bundle_from_cache(Runtime& runtime, const std::string& output,
                               const std::function<bool(const CacheFile&, const KernelSummary&)>& wants) {
  const CacheFolder& folder = runtime.store().cache().folder();
  if (const std::string problem = folder.problem(); !problem.empty())
    fail(KILN_IO_ERROR, "{}; set KILN_CACHE_DIR", problem);
  check_writable(output);
  std::vector<CacheFile> files;
  for (const DiskCache& cache : runtime.store().caches())
    std::ranges::copy(cache.list(), std::back_inserter(files));
  std::ranges::sort(files, std::greater(),
                    [](const CacheFile& file) { return std::tie(file.last_used, file.path); });
  BundleWriter bundle;
  std::set<std::pair<std::string, std::string>> subjects;
  for (const CacheFile& file : files) try {
      const std::optional<Entry> entry = DiskCache::read(file.path);
      if (!entry || bundle.has(entry->key)) continue;
      const KernelSummary kernel = summary_in(entry->metadata);
      if (!wants(file, kernel)) continue;
      bundle.add(*entry);
      subjects.emplace(kernel.module, kernel.target.processor);
    } catch (const Error& error) {
      warn("{}; it is left out", error.what());
    }
  if (bundle.size() == 0)
    fail(KILN_NOT_FOUND, "{} has no such entries, and so there is nothing to bundle", folder.root().native());
  for (const std::string& path : split(runtime.settings().tuned.value, ':'))
    TunedTable::parse(CsvReader::read_bytes(path), path);
  std::vector<TunedRow> rows;
  for (const auto& [name, processor] : subjects) try {
      for (const TunedRow* row : runtime.services().tuned.given_rows(runtime.modules().find(name))) {
        if (row->target.processor == processor) rows.push_back(*row);
      }
    } catch (const Error& error) {
      if (runtime.services().tuned.modules_named().contains(name))
        fail_in("cannot bundle the tuned rows of " + name, error);
    }
  const BundleLock lock(output);
  return add_to_bundle(bundle, canonical_rows(std::move(rows)), output);
}

}  // namespace kiln::core
