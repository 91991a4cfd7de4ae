// kiln: runs a command, and turns errors into a message and an exit status.
#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "tools/cli/command_line.hpp"
#include "tools/cli/output.hpp"

namespace kiln::core {
namespace {

int report(const Invocation& given, const char* message, int status) {
  std::fprintf(stderr, "kiln: %s\n", message);
  if (given.json) print_json({{"error", message}});
  return status;
}

}  // namespace
}  // namespace kiln::core

// NOLINTNEXTLINE(bugprone-exception-escape): only if reporting an error fails too
int main(int argc, char** argv) {
  using namespace kiln::core;
  log_as_a_command();
  Invocation given;
  try {
    return run_command(parse_command_line({argv + 1, argv + argc}, given), given);
  } catch (const AlreadyAnswered&) {
    return 0;
  } catch (const Error& error) {
    return report(given, error.what(), exit_status_for(error));
  } catch (const std::exception& error) {
    return report(given, error.what(), kExitFailed);
  }
}
