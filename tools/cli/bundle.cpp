// kiln bundle check BUNDLE --trace F --arch A, kiln bundle merge BUNDLE... -o BUNDLE
#include "runtime/base/outputs.hpp"
#include "runtime/store/entry_metadata.hpp"
#include "runtime/store/launch_check.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/workload.hpp"
#include "tools/common/merge_bundles.hpp"
#include "tools/common/warn.hpp"

namespace kiln::core {
namespace {

std::vector<std::string> modules_in(const Bundle& bundle) {
  std::set<std::string> names;
  bundle.for_each_slot([&](const Bundle::Slot& slot) {
    names.insert(Report::parse(metadata_summary(bundle.entry_in(slot).metadata)).at("module"));
  });
  return {names.begin(), names.end()};
}

// Looks as a device of that target would, and reads what it finds. Empty if the kernel is there and can run.
std::string why_missing(const Bundle& bundle, const KernelRequest& request) try {
  for (const auto& [target, key] : request.compatible_keys()) {
    const std::optional<Entry> entry = bundle.find(key);
    if (!entry) continue;
    check_launchable(request, *entry);
    return {};
  }
  return "not in the bundle";
} catch (const Error& error) {
  return error.what();
}

}  // namespace

// The runtime has this bundle for its own, so its tuned rows choose as they will when it is served.
int run_bundle_check(Runtime& runtime, const Invocation& invocation) {
  const Bundle bundle(invocation.bundle);
  bundle.tuned_rows();
  const Workload workload(runtime, invocation,
                          invocation.traces.empty() ? modules_in(bundle) : std::vector<std::string>());
  const std::vector<const Workload::Kernel*> kernels = workload.kernels();
  std::set<std::string> problems = workload.problems();
  if (workload.torn_lines() > 0)
    problems.insert("a call that was cut short cannot be checked; record again, or delete that line");
  Report missing = Report::array();
  for (const auto* kernel : kernels) {
    const KernelRequest& request = kernel->request;
    if (const std::string why = why_missing(bundle, request); !why.empty()) {
      missing.push_back({{"key", request.key.hex()},
                         {"module", request.module.name},
                         {"variant", request.variant.name},
                         {"target", request.unit.target.name},
                         {"call", kernel->call},
                         {"problem", why}});
    }
  }
  const bool covered = missing.empty() && problems.empty();
  if (invocation.json) {
    print_json(
        {{"covered", covered}, {"kernels", kernels.size()}, {"missing", missing}, {"problems", problems}});
  } else {
    if (!missing.empty()) print_table(missing, {"key", "module", "variant", "target", "call", "problem"});
    fmt::print("{} has {} of the {} kernels that are needed\n", bundle.path(),
               kernels.size() - missing.size(), kernels.size());
  }
  for (const std::string& problem : problems) warn("{}", problem);
  return covered ? 0 : kExitFailed;
}

int run_bundle_merge(Runtime& /*runtime*/, const Invocation& invocation) {
  const OutputLock lock(invocation.output);
  const MergedBundle merged = merge_bundles(invocation.inputs, invocation.output);
  if (invocation.json) {
    print_json({{"path", invocation.output},
                {"entries", merged.entries},
                {"kept", merged.kept},
                {"tuned_rows", merged.tuned_rows},
                {"bytes", merged.bytes}});
  } else {
    fmt::print("Wrote {}: {}\n", invocation.output, merged.describe());
  }
  return 0;
}

}  // namespace kiln::core
