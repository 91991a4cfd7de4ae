// kiln precompile [MODULE]... [--trace F] --arch A[,A]... [-o BUNDLE]
#include "runtime/deploy/precompile.hpp"

#include "runtime/base/text.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"
#include "tools/common/progress.hpp"

namespace kiln::core {
namespace {

Precompiling precompiling_in(const Invocation& given) {
  return {given.calls(),      given.targets(), given.output,
          given.whole_output, given.shard(),   given.compiles_at_once()};
}

}  // namespace

std::vector<WorkItem> precompiling_work(Runtime& runtime, const Invocation& invocation) {
  return precompiling_work(runtime, precompiling_in(invocation));
}

int run_precompile(Runtime& runtime, const Invocation& invocation) {
  invocation.protect(invocation.traces);
  invocation.protect(split(runtime.settings().tuned.value, ':'));
  const Precompiled done = [&] {
    Progress progress("compiling", invocation.on_progress);
    return precompile(runtime, precompiling_in(invocation), progress);
  }();
  if (invocation.json) {
    print_json(done.report());
  } else {
    print_table(done.kernels, {"key", "module", "variant", "target", "outcome"});
    if (done.bundle) fmt::print("Wrote {}: {}\n", invocation.output, done.bundle->describe());
  }
  for (const std::string& problem : done.problems) invocation.report_failure(problem);
  return done.problems.empty() ? 0 : kExitFailed;
}

}  // namespace kiln::core
