// kiln precompile [MODULE]... [--trace F] --arch A[,A]... [-o BUNDLE]
#include "runtime/base/outputs.hpp"
#include "runtime/base/text.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/workload.hpp"
#include "tools/common/merge_bundles.hpp"
#include "tools/common/parallel.hpp"
#include "tools/common/progress.hpp"

namespace kiln::core {
namespace {

std::vector<std::string> module_names(Runtime& runtime, const Invocation& invocation) {
  if (!invocation.modules.empty() || !invocation.traces.empty()) return invocation.modules;
  const Registry::Survey survey = runtime.modules().survey();
  if (!survey.problems.empty()) throw Error(KILN_INVALID_CONFIG, join(survey.problems, "\n"));
  std::vector<std::string> names;
  names.reserve(survey.modules.size());
  for (const Module* module : survey.modules) names.push_back(module->name);
  return names;
}

// Before the compiles, which may take minutes.
void check_output(const Runtime& runtime, const Invocation& invocation) {
  invocation.protect(invocation.traces);
  invocation.protect(split(runtime.settings().tuned.value, ':'));
  check_writable(invocation.output);
  const OutputLock can_be_had(invocation.output);
  // A shard's own result is made anew, since it may be running again because that was damaged.
  if (!invocation.whole_output.empty()) fs::remove(invocation.output);
}

Report build(KernelStore& store, const KernelRequest& request, BundleWriter* bundle) {
  Report row{{"key", request.key.hex()},
             {"module", request.module.name},
             {"variant", request.variant.name},
             {"target", request.unit.target.name}};
  try {
    const auto [entry, compiled] = store.precompile(request);
    if (bundle != nullptr) bundle->add(entry);
    row["outcome"] = compiled ? "compiled" : "cached";
  } catch (const std::exception& error) {
    row["outcome"] = "failed";
    row["error"] = error.what();
  }
  return row;
}

void check_all_fit(const Runtime& runtime, const std::vector<const Workload::Kernel*>& kernels,
                   std::set<std::string>& problems) {
  std::set<std::string> held;
  runtime.store().cache().folder().for_each_entry({},
                                                  [&](const CacheFile& file) { held.insert(file.key()); });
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

std::vector<WorkItem> precompiling_work(Runtime& runtime, const Invocation& invocation) {
  return work_in(Workload(runtime, invocation, module_names(runtime, invocation)));
}

// One kernel's failure does not stop the others, but no bundle is written with a hole in it.
int run_precompile(Runtime& runtime, const Invocation& invocation) {
  const bool to_bundle = !invocation.output.empty();
  if (to_bundle) check_output(runtime, invocation);
  const Shard shard = invocation.shard();
  const Workload workload(runtime, invocation, module_names(runtime, invocation));
  const std::vector<const Workload::Kernel*> all = workload.kernels();
  std::vector<const Workload::Kernel*> kernels;
  for (const std::size_t item : shard.items_in(work_in(workload))) kernels.push_back(all[item]);

  BundleWriter bundle;
  std::vector<Report> rows(kernels.size());
  {
    Progress progress("compiling", kernels.size(), invocation.on_progress);
    for_each_in_parallel(kernels.size(), invocation.compiles_at_once(), [&](std::size_t i) {
      rows[i] = build(runtime.store(), kernels[i]->request, to_bundle ? &bundle : nullptr);
      progress.advance();
    });
  }
  std::set<std::string> problems = workload.problems();
  for (const Report& row : rows) {
    if (row.contains("error")) problems.insert(row["error"]);
  }
  if (problems.empty() && !to_bundle) check_all_fit(runtime, kernels, problems);

  Report report{{"compiles", runtime.store().stats().compiles}, {"kernels", rows}, {"problems", problems}};
  std::optional<MergedBundle> written;
  if (problems.empty() && to_bundle) {
    const OutputLock lock(invocation.output);
    written = add_to_bundle(bundle, workload.tuned_rows(), invocation.output);
    report["bundle"] = {{"path", invocation.output},
                        {"entries", written->entries},
                        {"kept", written->kept},
                        {"bytes", written->bytes}};
  }
  if (invocation.json) {
    print_json(report);
  } else {
    print_table(rows, {"key", "module", "variant", "target", "outcome"});
    if (written) fmt::print("Wrote {}: {}\n", invocation.output, written->describe());
  }
  for (const std::string& problem : problems) invocation.report_failure(problem);
  return problems.empty() ? 0 : kExitFailed;
}

}  // namespace kiln::core
