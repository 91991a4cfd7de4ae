// The runtime that each command gets.
#include "tools/cli/commands.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/tune/evaluator_process.hpp"
#include "tools/common/warn.hpp"

namespace kiln::core {
namespace {

void warn_of_idle_device(const Invocation& given) {
  Words archs = given.archs;
  if (!given.arch.empty()) archs.push_back(given.arch);
  if (!given.device.empty() && !archs.empty() && std::ranges::count(archs, "native", trimmed) == 0)
    warn("--device is ignored, since --arch names the target");
}

}  // namespace

// Bundles carry tuned rows, so they decide which kernels are chosen. What is built must not depend on those
// that happen to be deployed, and what is asked about a bundle must depend on that one alone.
kiln_runtime_options runtime_options_for(Command command, const Invocation& given) {
  const bool tunes = command == run_tune || command == run_tune_merge;
  kiln_runtime_options options = tunes ? options_for_tuning() : kiln_runtime_options{};
  if (command == run_precompile || !given.bundle.empty()) options.bundles = "";
  if (command == run_bundle_check || (command == run_cache_why && !given.bundle.empty())) {
    if (given.bundle.find(':') != std::string::npos)
      fail(KILN_INVALID_ARGUMENT, "KILN_BUNDLES could not name {}, since colons separate its paths",
           given.bundle);
    const Bundle must_open(given.bundle);
    options.bundles = given.bundle.c_str();
  }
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
