#include "runtime/deploy/precompile.hpp"

#include "runtime/base/outputs.hpp"
#include "runtime/base/parallel.hpp"

namespace kiln::core {
namespace {

// The rows of a bundle that is being added to count as well.
Workload workload_of(Runtime& runtime, const Precompiling& task) {
  if (const std::optional<Bundle> earlier =
          bundle_at(task.whole_output.empty() ? task.output : task.whole_output))
    runtime.services().tuned.add(*earlier);
  return {runtime, task.calls, task.targets};
}

// Before the compiles, which may take minutes.
void check_output(const Precompiling& task) {
  check_writable(task.output);
  const BundleLock can_be_had(task.output);
  // A shard's own result is made anew, since it may be running again because that was damaged.
  if (!task.whole_output.empty()) fs::remove(task.output);
}

Report build(KernelStore& store, const KernelRequest& request, BundleWriter* bundle) {
  Report row{{"key", request.key.hex()},
             {"module", request.module.name},
             {"variant", request.variant.name},
             {"target", request.unit.target.name}};
  try {
    const auto [entry, layer] = store.precompile(request);
    if (bundle != nullptr) bundle->add(entry);
    row["outcome"] = layer == Layer::kCompiler ? "compiled" : "cached";
  } catch (const std::exception& error) {
    row["outcome"] = "failed";
    row["error"] = error.what();
  }
  return row;
}

void check_all_fit(const Runtime& runtime, const std::vector<const Workload::Kernel*>& kernels,
                   std::set<std::string>& problems) {
  std::set<std::string> held;
  for (const DiskCache& cache : runtime.store().caches())
    cache.folder().for_each_entry({}, [&](const CacheFile& file) { held.insert(file.key()); });
  if (std::ranges::all_of(kernels,
                          [&](const auto* kernel) { return held.contains(kernel->request.key.hex()); }))
    return;
  problems.insert(fmt::format(
      "the cache could not keep them all within {}; raise KILN_CACHE_MAX_SIZE, or write a bundle with -o",
      runtime.settings().cache_max_size.value));
}

// A compiler's time goes roughly with the text that it reads.
std::vector<WorkItem> work_in(const Workload& workload) {
  constexpr double kSecondsAByte = 2e-5;
  const std::string rows =
      Digest::of(format_tuned_table(workload.tuned_rows())).hex();  // which every shard's bundle carries
  std::vector<WorkItem> work;
  for (const Workload::Kernel* kernel : workload.kernels()) {
    std::size_t bytes = kernel->request.unit.source.size();
    for (const SourceFile& header : kernel->request.unit.headers) bytes += header.text.size();
    work.push_back({kernel->request.key.hex() + rows, kSecondsAByte * static_cast<double>(bytes)});
  }
  return work;
}

}  // namespace

Report Precompiled::report() const {
  Report report{{"compiles", compiles}, {"kernels", kernels}, {"problems", problems}};
  if (bundle) report["bundle"] = bundle->report();
  return report;
}

std::vector<WorkItem> precompiling_work(Runtime& runtime, const Precompiling& task) {
  return work_in(workload_of(runtime, task));
}

Precompiled precompile(Runtime& runtime, const Precompiling& task, Observer& observer) {
  const bool to_bundle = !task.output.empty();
  if (to_bundle) check_output(task);
  const Workload workload = workload_of(runtime, task);
  const std::vector<const Workload::Kernel*> all = workload.kernels();
  std::vector<const Workload::Kernel*> kernels;
  for (const std::size_t item : task.shard.items_in(work_in(workload))) kernels.push_back(all[item]);

  KernelStore& store = runtime.store();
  BundleWriter bundle;
  Precompiled done{std::vector<Report>(kernels.size()), workload.problems()};
  observer.begin(kernels.size());
  for_each_in_parallel(kernels.size(), task.jobs, [&](std::size_t i) {
    if (store.is_cancelled()) return;
    done.kernels[i] = build(store, kernels[i]->request, to_bundle ? &bundle : nullptr);
    observer.advance(1);
  });
  if (store.is_cancelled()) fail_cancelled();
  done.compiles = store.stats().compiles;
  for (const Report& row : done.kernels) {
    if (row.contains("error")) done.problems.insert(row["error"]);
  }
  if (done.problems.empty() && !to_bundle) check_all_fit(runtime, kernels, done.problems);
  if (done.problems.empty() && to_bundle) {
    const BundleLock lock(task.output);
    done.bundle = add_to_bundle(bundle, workload.tuned_rows(), task.output);
  }
  return done;
}

}  // namespace kiln::core
