// The runtime that each command gets.
#include "tools/cli/commands.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/warn.hpp"
#include "runtime/deploy/bundles.hpp"
#include "runtime/deploy/precompile.hpp"
#include "runtime/tune/evaluator_process.hpp"

namespace kiln::core {
namespace {

void warn_of_idle_device(const Invocation& given) {
  Words archs = given.archs;
  if (!given.arch.empty()) archs.push_back(given.arch);
  if (!given.device.empty() && !archs.empty() && std::ranges::count(archs, "native", trimmed) == 0)
    warn("--device is ignored, since --arch names the target");
}

}  // namespace

kiln_runtime_options runtime_options_for(Command command, const Invocation& given) {
  if (command == run_tune || command == run_tune_merge) return options_for_tuning();
  if (command == run_bundle_check || (command == run_cache_why && !given.bundle.empty()))
    return options_for_checking(given.bundle);
  kiln_runtime_options options = command == run_precompile || !given.bundle.empty()
                                     ? options_for_precompiling()
                                     : kiln_runtime_options{};
  // A benchmark must not time a stand-in.
  if (command == run_bench && Settings().jit_mode == Jit::kBackground) options.jit = "on";
  return options;
}

int run_command(Command command, const Invocation& given) {
  Runtime runtime(runtime_options_for(command, given));
  given.protect({runtime.settings().record.value});
  warn_of_idle_device(given);
  // No module will be added to a command's runtime, so every unknown one is a mistake.
  if (command != run_complete) runtime.warn_of_unknown_modules([](const std::string&) { return true; });
  const int status = command(runtime, given);
  if (std::fflush(stdout) != 0) fail(KILN_IO_ERROR, "cannot write the output: {}", describe_errno(errno));
  return status;
}

}  // namespace kiln::core
