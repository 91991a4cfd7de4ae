// kiln: parses the command line, and turns errors into a message and an exit status.
#include <CLI/CLI.hpp>

#include "runtime/base/error.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace kiln::core {
namespace {

using Command = int (*)(Runtime&, const Invocation&);

void declare_commands(CLI::App& app, Invocation& given, Command& chosen) {
  const auto command = [&](CLI::App& parent, const char* name, const char* help, Command run) -> CLI::App& {
    CLI::App& added = *parent.add_subcommand(name, help);
    added.add_flag("--json", given.json, "Print JSON");
    added.callback([&chosen, run] { chosen = run; });
    return added;
  };
  const auto add_choices = [&](CLI::App& to) -> CLI::App& {
    to.add_option("--set", given.settings, "A scalar, a type or a dimension")
        ->type_name("NAME=VALUE")
        ->allow_extra_args(false);
    to.add_option("--variant", given.variant, "Use this variant, or fail");
    to.add_option("--param", given.params, "A tuning parameter")
        ->type_name("NAME=VALUE")
        ->allow_extra_args(false);
    return to;
  };
  const auto operator_command = [&](const char* name, const char* help, Command run) -> CLI::App& {
    CLI::App& added = command(app, name, help, run);
    added.add_option("module", given.module, "The module's name")->required();
    return add_choices(added);
  };
  const auto add_device = [&](CLI::App& to) {
    to.add_option("--device", given.device,
                  "cuda:N, hip:N, cpu or cpu:wave64 (default: the first GPU, else cpu)");
  };

  add_device(command(app, "info", "Show devices, compilers, the cache and the settings", run_info));
  command(app, "ops", "List the modules, or describe one", run_ops)
      .add_option("module", given.module, "The module's name");

  CLI::App& run = operator_command("run", "Run an operator on tensors in a safetensors file", run_run);
  run.add_option("--in", given.input, "Tensors are taken from here by name")->required()->type_name("FILE");
  run.add_option("--out", given.output, "The out and inout tensors are written here")
      ->required()
      ->type_name("FILE");
  add_device(run);

  CLI::App& render = operator_command("render", "Print a kernel's source as it is compiled", run_render);
  render.add_option("--arch", given.arch, "sm_90a, gfx942, cpu, ... (default: native, the device's)");
  add_device(render);

  add_device(operator_command("bench", "Time an operator on its module's cases", run_bench));

  CLI::App& precompile =
      add_choices(command(app, "precompile", "Fill the cache, with no GPU", run_precompile));
  precompile.add_option("modules", given.modules, "Default: all");
  precompile.add_option("--arch", given.archs, "sm_90a, gfx942, cpu, ... (default: native, the device's)")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_device(precompile);

  CLI::App& cache = *app.add_subcommand("cache", "Inspect the disk cache")->require_subcommand(1);
  cache.add_flag("--json", given.json, "Print JSON");
  command(cache, "ls", "List the entries", run_cache_ls);
  command(cache, "show", "Describe one entry", run_cache_show)
      .add_option("key", given.key, "A key, or its beginning")
      ->required();
}

int report(const Invocation& given, const char* message, int status) {
  std::fprintf(stderr, "kiln: %s\n", message);
  if (given.json) print_json({{"error", message}});
  return status;
}

int run_command_line(int argc, char** argv, Invocation& given) {
  CLI::App app("Compiles, caches and runs GPU operators.", "kiln");
  app.set_version_flag("--version", KILN_VERSION);
  app.add_flag("--json", given.json, "Print JSON");
  app.require_subcommand(0, 1);
  Command chosen = nullptr;
  declare_commands(app, given, chosen);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    given.json = std::count(argv, argv + argc, std::string_view("--json")) > 0;
    fail(KILN_INVALID_ARGUMENT, "{}; see --help", error.what());
  }
  if (chosen == nullptr) {
    fmt::print(stderr, "{}", app.help());
    return kExitBadInput;
  }
  Runtime runtime;
  const int status = chosen(runtime, given);
  if (std::fflush(stdout) != 0) fail(KILN_IO_ERROR, "cannot write the output: {}", describe_errno(errno));
  return status;
}

}  // namespace
}  // namespace kiln::core

// NOLINTNEXTLINE(bugprone-exception-escape): only if reporting an error fails too
int main(int argc, char** argv) {
  using namespace kiln::core;
  Invocation given;
  try {
    return run_command_line(argc, argv, given);
  } catch (const Error& error) {
    const kiln_status status = error.status();
    const bool bad_input =
        status == KILN_INVALID_ARGUMENT || status == KILN_NOT_FOUND || status == KILN_INVALID_CONFIG;
    return report(given, error.what(), bad_input ? kExitBadInput : kExitFailed);
  } catch (const std::exception& error) {
    return report(given, error.what(), kExitFailed);
  }
}
