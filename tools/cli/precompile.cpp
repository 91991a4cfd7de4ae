// kiln precompile [MODULE]... --arch A[,A]...
#include <atomic>
#include <set>
#include <thread>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"
#include "tools/common/problem.hpp"

namespace kiln::core {
namespace {

std::vector<std::string> module_names(Runtime& runtime, const Invocation& invocation) {
  if (!invocation.modules.empty()) return invocation.modules;
  const Registry::Survey survey = runtime.modules().survey();
  if (!survey.problems.empty()) throw Error(KILN_INVALID_CONFIG, join(survey.problems, "\n"));
  std::vector<std::string> names;
  names.reserve(survey.modules.size());
  for (const Module* module : survey.modules) names.push_back(module->name);
  return names;
}

// Each distinct kernel that the modules' cases need on those targets.
std::vector<KernelRequest> requests_for(Runtime& runtime, const Invocation& invocation) {
  std::vector<KernelRequest> requests;
  std::set<Digest> keys;
  for (const std::string& arch : invocation.archs.empty() ? std::vector<std::string>(1) : invocation.archs) {
    const Target target = invocation.target_named(arch);
    for (const std::string& name : module_names(runtime, invocation)) {
      const Operator& op = runtime.open(name, invocation.overrides());
      const auto serves = [&](const Variant& variant) { return variant.serves(target); };
      if (std::ranges::none_of(op.module().variants, serves)) {
        fmt::print(stderr, "kiln: {} is left out for {}, for which it has no variant\n", name, target.name);
        continue;
      }
      for (const Assignments& assignments : cases_of(op.module(), invocation.assignments())) {
        Problem problem(op.module(), assignments);
        problem.assume_extent(1);
        KernelRequest request = op.request(placeholder_call(op.module(), problem)->args(), target);
        if (keys.insert(request.key).second) requests.push_back(std::move(request));
      }
    }
  }
  return requests;
}

Report build(KernelStore& store, const KernelRequest& request) {
  Report row{{"key", request.key.hex()},
             {"module", request.module.name},
             {"variant", request.variant.name},
             {"target", request.unit.target.name}};
  try {
    row["outcome"] = store.precompile(request).compiled ? "compiled" : "cached";
  } catch (const std::exception& error) {
    row["outcome"] = "failed";
    row["error"] = error.what();
  }
  return row;
}

}  // namespace

// One kernel's failure does not stop the others.
int run_precompile(Runtime& runtime, const Invocation& invocation) {
  const std::vector<KernelRequest> requests = requests_for(runtime, invocation);
  std::vector<Report> rows(requests.size());
  {
    std::atomic<std::size_t> next = 0;
    std::vector<std::jthread> threads(std::max(std::thread::hardware_concurrency(), 1U));
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (std::size_t i = next++; i < requests.size(); i = next++)
          rows[i] = build(runtime.store(), requests[i]);
      });
    }
  }
  const auto failed = std::ranges::count_if(rows, [](const Report& row) { return row.contains("error"); });
  if (invocation.json) {
    print_json({{"compiles", runtime.store().stats().compiles}, {"failed", failed}, {"kernels", rows}});
  } else {
    print_table(rows, {"key", "module", "variant", "target", "outcome"});
  }
  std::set<std::string> said;
  for (const Report& row : rows) {
    if (row.contains("error") && said.insert(row["error"]).second)
      fmt::print(stderr, "kiln: {}\n", plain_text(row["error"]));
  }
  return failed == 0 ? 0 : kExitFailed;
}

}  // namespace kiln::core
