#include "tools/cli/diagnosis.hpp"

#include <unistd.h>

#include <cstring>

#include "runtime/base/csv.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/problem.hpp"
#include "tools/cli/starter.hpp"

namespace kiln::core {
namespace {

using Problems = std::vector<std::string>;

// A back end with no devices is no fault, unless the kernel's driver has some.
void check_drivers(Problems& problems) {
  for (const BackendEntry& backend : backends()) {
    if (backend.backend == Backend::kCpu || !backend.discover().devices.empty()) continue;
    const bool is_nvidias = backend.backend == Backend::kCuda;
    const char* node = is_nvidias ? "/dev/nvidiactl" : "/dev/kfd";
    if (::access(node, F_OK) != 0) continue;
    problems.push_back(fmt::format("there is {}, but no {} device: {}", node, backend.name,
                                   ::access(node, R_OK | W_OK) != 0
                                       ? "this user may not open it; join its group"
                                       : backend.discover().note));
  }
}

// For real, since a compiler may be there and yet not load, or be too new for the driver.
void check_compiling(const Settings& settings, Device& device, Problems& problems) {
  try {
    const TemporaryFolder cache(fs::temp_directory_path(), "kiln-info");
    kiln_runtime_options options{};
    options.cache_dir = cache.path().c_str();
    options.bundles = options.tuned = options.record = options.module_path = "";
    Runtime runtime(options);
    const std::vector<SourceFile> files = starter_module("trial");
    const Module& module = runtime.modules().add(files.front().text, SourceTree(files));
    runtime.open(module.name)
        .prepare(PlaceholderCall(module, module.cases.front(), device.facts().id).args());
  } catch (const std::exception& error) {
    problems.push_back(fmt::format(
        "no kernel can be made for {}: {}{}", device.facts().name, error.what(),
        settings.bundles.value.empty() ? "" : ". If the bundles are to serve alone, set KILN_JIT=off"));
  }
}

// Empty if files can be made in it, once it has been made.
std::string why_unwritable(fs::path folder) {
  std::error_code ignored;
  for (folder = fs::absolute(folder); !fs::exists(folder, ignored) && folder.has_relative_path();)
    folder = folder.parent_path();
  if (!fs::is_directory(folder, ignored)) return folder.native() + " is not a folder";
  return ::access(folder.c_str(), W_OK | X_OK) == 0
             ? ""
             : fmt::format("{}: {}", folder.native(), describe_errno(errno));
}

void check_cache(const CacheFolder& cache, Problems& problems) {
  std::string why = cache.problem();
  if (why.empty()) why = why_unwritable(cache.root());
  if (!why.empty())
    problems.push_back(
        fmt::format("every process will compile anew ({}); set KILN_CACHE_DIR to a folder of your own", why));
}

void check_files(Runtime& runtime, Problems& problems) {
  const Settings& settings = runtime.settings();
  for (const std::string& problem : runtime.store().bundle_problems())
    problems.push_back(problem + "; take it out of KILN_BUNDLES, or precompile a new one under another name");
  for (const std::string& problem : runtime.modules().survey().problems)
    problems.push_back(problem + "; mend that, or take it out of KILN_MODULE_PATH");
  const auto of_a_table = [&](const std::string& problem) {
    problems.push_back(problem + "; mend that, or take it out of KILN_TUNED");
  };
  for (const std::string& path : split(settings.tuned.value, ':')) try {
      parse_tuned_table(CsvReader::read_bytes(path), path, of_a_table);
    } catch (const Error& error) {
      of_a_table(error.what());
    }
  if (settings.record.value.empty()) return;
  const fs::path folder = fs::absolute(settings.record.value).parent_path();
  if (::access(folder.c_str(), W_OK) != 0 && ::access(settings.record.value.c_str(), W_OK) != 0)
    problems.push_back(
        fmt::format("no trace can be written in {}; point KILN_RECORD elsewhere", folder.native()));
}

// Only those that are near a real one, since scripts have variables of their own.
void check_spelling(const Settings& settings, Problems& problems) {
  std::vector<std::string> known{"KILN_NCCL", "KILN_ONE_SHOT_MAX", "KILN_PEER_MAX", "KILN_SHARDS"};
  for (const Setting* setting : settings.all()) known.emplace_back(setting->variable);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (!name.starts_with("KILN_") || std::ranges::count(known, name) > 0) continue;
    if (const std::string hint = suggest(name, known); hint.ends_with('?'))
      problems.push_back(fmt::format("{} is set, and means nothing; {}", name, hint));
  }
}

}  // namespace

Problems diagnose(Runtime& runtime, Device& device) {
  const Settings& settings = runtime.settings();
  Problems problems;
  check_drivers(problems);
  if (settings.may_compile()) {
    check_compiling(settings, device, problems);
    check_cache(runtime.store().cache().folder(), problems);
  } else if (settings.bundles.value.empty()) {
    problems.emplace_back(
        "KILN_JIT is off and there is no bundle, so only what is in the cache can run; name one in "
        "KILN_BUNDLES");
  }
  check_files(runtime, problems);
  check_spelling(settings, problems);
  return problems;
}

}  // namespace kiln::core
