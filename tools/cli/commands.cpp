// The runtime that each command gets.
#include "tools/cli/commands.hpp"
#include "runtime/base/error.hpp"

namespace kiln::core {

// Bundles carry tuned rows, so they decide which kernels are chosen. What is built must not depend on those
// that happen to be deployed, and what is asked about a bundle must depend on that one alone.
kiln_runtime_options runtime_options_for(Command command, const Invocation& given) {
  kiln_runtime_options options{};
  if (command == run_tune || command == run_tune_merge || command == run_judge) {
    options.bundles = options.tuned = options.record = "";
    options.jit = "on";
  }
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
  const int status = command(runtime, given);
  if (std::fflush(stdout) != 0) fail(KILN_IO_ERROR, "cannot write the output: {}", describe_errno(errno));
  return status;
}

}  // namespace kiln::core
