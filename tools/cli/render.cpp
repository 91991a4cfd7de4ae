// kiln render MODULE --arch A
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"
#include "tools/common/problem.hpp"

namespace kiln::core {

// What --set leaves open comes from the module's first case.
int run_render(Runtime& runtime, const Invocation& invocation) {
  const Operator& op = runtime.open(invocation.module, invocation.overrides());
  const Module& module = op.module();
  const Target target = invocation.target_named(invocation.arch);

  Assignments assignments = module.cases.empty() ? Assignments() : module.cases.front();
  std::ranges::copy(invocation.assignments(), std::back_inserter(assignments));
  Problem problem(module, assignments);
  problem.assume_extent(1);
  const KernelRequest request = op.request(placeholder_call(module, problem)->args(), target);
  const TranslationUnit& unit = request.unit;

  if (invocation.json) {
    print_json({{"module", module.name},
                {"target", target.name},
                {"key", request.key.hex()},
                {"options", compiler_flags(unit)},
                {"headers", names_of(unit.headers)},
                {"source", unit.source}});
  } else {
    fmt::print("{}", unit.source);
  }
  return 0;
}

}  // namespace kiln::core
