// kiln info
#include <unistd.h>

#include <cerrno>

#include "runtime/base/error.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/diagnosis.hpp"
#include "tools/cli/output.hpp"

namespace kiln::core {
namespace {

Report describe_compiler(const Runtime& runtime, Backend backend, int driver_major) {
  Report report{{"name", compiler_name(backend)}};
  try {
    const Compiler compiler = find_compiler(backend, runtime.settings(), driver_major);
    const int error = ::access(compiler.worker.c_str(), X_OK) == 0 ? 0 : errno;
    report["available"] = error == 0;
    report["library"] = compiler.libraries.front();
    report["identity"] = compiler.identity.hex();
    report["note"] =
        error == 0 ? compiler.libraries.front().native() : why_it_cannot_start(compiler.worker, error);
  } catch (const Error& error) {
    report["available"] = false;
    report["note"] = error.what();
  }
  return report;
}

// In the order that they are looked in.
Report describe_layers(const KernelStore& store) {
  Report layers = Report::array();
  for (const Bundle& bundle : store.bundles())
    layers.push_back({{"layer", "bundle"},
                      {"path", bundle.path()},
                      {"entries", bundle.size()},
                      {"bytes", bundle.bytes()}});
  for (const std::string& problem : store.bundle_problems())
    layers.push_back({{"layer", "bundle"}, {"entries", 0}, {"bytes", 0}, {"problem", problem}});
  const CacheFolder& folder = store.cache().folder();
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;
  folder.for_each_entry({}, [&](const CacheFile& file) { ++entries, bytes += file.bytes; });
  layers.push_back({{"layer", "disk"},
                    {"path", folder.root().empty() ? Report() : Report(folder.root())},
                    {"entries", entries},
                    {"bytes", bytes}});
  if (!folder.problem().empty()) layers.back()["problem"] = folder.problem();
  return layers;
}

}  // namespace

int run_info(Runtime& runtime, const Invocation& invocation) {
  Report report{{"version", KILN_VERSION}, {"default_device", device_named(invocation.device).facts().name}};
  for (const BackendEntry& backend : backends()) {
    const Discovery& found = backend.discover();
    report["backends"].push_back(
        {{"name", backend.name}, {"devices", found.devices.size()}, {"note", found.note}});
    int driver_major = 0;
    for (const Device* device : found.devices) {
      const DeviceFacts& facts = device->facts();
      driver_major = facts.driver_major;
      report["devices"].push_back({{"name", facts.name},
                                   {"model", facts.model},
                                   {"target", facts.target.name},
                                   {"multiprocessors", facts.multiprocessors},
                                   {"wave_size", facts.target.wave_size}});
    }
    report["compilers"].push_back(describe_compiler(runtime, backend.backend, driver_major));
  }
  report["cache"] = describe_layers(runtime.store());
  for (const Setting* setting : runtime.settings().all()) {
    report["settings"].push_back(
        {{"name", setting->variable}, {"value", setting->value}, {"origin", setting->origin}});
  }

  const Words problems = diagnose(runtime, device_named(invocation.device));
  report["problems"] = problems;
  const int status = invocation.check && !problems.empty() ? kExitFailed : 0;

  if (invocation.json) {
    print_json(report);
    return status;
  }
  fmt::print("Kiln {}; the default device is {}\n", KILN_VERSION, plain_text(report["default_device"]));
  const auto section = [&](const char* name, const std::vector<std::string>& columns) {
    fmt::print("\n[{}]\n", name);
    print_table(report[name], columns);
  };
  section("devices", {"name", "model", "target", "multiprocessors", "wave_size"});
  section("backends", {"name", "devices", "note"});
  section("compilers", {"name", "available", "note"});
  section("cache", {"layer", "entries", "bytes", "path", "problem"});
  section("settings", {"name", "origin", "value"});
  fmt::print("\n{}\n", problems.empty() ? "No problem was found." : "[problems]");
  for (const std::string& problem : problems) fmt::print("- {}\n", problem);
  return status;
}

}  // namespace kiln::core
