// kiln render MODULE --arch A
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/problem.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace kiln::core {

int run_render(Runtime& runtime, const Invocation& invocation) {
  Operator& op = runtime.open(invocation.module, invocation.overrides());
  const Module& module = op.module();
  const KernelRequest request = op.request(PlaceholderCall(module, invocation.first_case_of(module)).args(),
                                           invocation.destination_for(op));
  const TranslationUnit& unit = request.unit;

  if (invocation.json) {
    print_json({{"module", module.name},
                {"target", unit.target.name},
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
