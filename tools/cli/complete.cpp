// kiln complete -- WORD..., which a shell's completion runs
#include "runtime/base/error.hpp"
#include "tools/cli/command_line.hpp"

namespace kiln::core {

int run_complete(Runtime& runtime, const Invocation& invocation) {
  Words typed = invocation.passed_on, modules;
  if (typed.empty()) typed.emplace_back();
  const std::string begun = typed.back();
  typed.pop_back();
  for (const Module* module : runtime.modules().survey().modules) modules.push_back(module->name);
  for (const std::string& offer : completions_after(typed, modules)) {
    // Options only when asked for, so that the shell may offer files.
    if (offer.starts_with(begun) && offer.starts_with('-') == begun.starts_with('-'))
      fmt::print("{}\n", offer);
  }
  return 0;
}

}  // namespace kiln::core
