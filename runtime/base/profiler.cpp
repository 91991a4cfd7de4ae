#include "runtime/base/profiler.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include "runtime/base/nvtx_api.hpp"
#include "runtime/base/settings.hpp"

namespace kiln::core {
namespace {

struct Profiler {
  int (*push)(const char*) = nullptr;
  int (*pop)() = nullptr;
};

// NVTX has no library. A profiler is handed tables of places, and writes its own functions to them.
struct NvtxModule {
  std::array<nvtx::Function, nvtx::kMostFunctions> functions{};
  std::array<nvtx::Function*, nvtx::kMostFunctions + 1> places{};
};

std::array<NvtxModule, nvtx::kModules> nvtx_modules;

int nvtx_module_functions(int number, nvtx::Function*** table, unsigned* count) {
  if (number < nvtx::kCoreModule || number >= nvtx::kModules) return 0;
  NvtxModule& module = nvtx_modules[number];
  for (unsigned i = 1; i < nvtx::kMostFunctions; ++i) module.places[i] = &module.functions[i];
  if (table != nullptr) *table = module.places.data();
  if (count != nullptr) *count = nvtx::kMostFunctions;
  return 1;
}

const void* nvtx_export_table(std::uint32_t which) {
  static constexpr nvtx::Callbacks kCallbacks{sizeof(nvtx::Callbacks), nvtx_module_functions};
  static constexpr nvtx::VersionInfo kVersion{sizeof(nvtx::VersionInfo), nvtx::kVersion, 0,
                                              [](std::uint32_t) {}};
  if (which == nvtx::kCallbacksTable) return &kCallbacks;
  return which == nvtx::kVersionTable ? &kVersion : nullptr;
}

Profiler attach_nvtx(const std::string& path) {
  void* library = ::dlopen(path.c_str(), RTLD_LAZY);
  const auto initialize = reinterpret_cast<nvtx::Initialize>(
      library != nullptr ? ::dlsym(library, "InitializeInjectionNvtx2") : nullptr);
  if (initialize == nullptr || initialize(nvtx_export_table) == 0) return {};
  const auto& functions = nvtx_modules[nvtx::kCoreModule].functions;
  return {reinterpret_cast<int (*)(const char*)>(functions[nvtx::kRangePushA]),
          reinterpret_cast<int (*)()>(functions[nvtx::kRangePop])};
}

// A framework may load ROCTx for itself, so it takes rocprofv3's variable to tell that someone is listening.
Profiler attach() {
  if (const std::string path = environment("NVTX_INJECTION64_PATH"); !path.empty()) return attach_nvtx(path);
  if (const std::string wanted = environment("ROCPROF_MARKER_API_TRACE"); wanted.empty() || wanted == "0")
    return {};
  return {reinterpret_cast<int (*)(const char*)>(::dlsym(RTLD_DEFAULT, "roctxRangePushA")),
          reinterpret_cast<int (*)()>(::dlsym(RTLD_DEFAULT, "roctxRangePop"))};
}

const Profiler& profiler() {
  static const Profiler attached = attach();
  return attached;
}

}  // namespace

bool has_profiler() { return profiler().push != nullptr && profiler().pop != nullptr; }

ProfiledRange::ProfiledRange(std::string_view action, std::string_view subject) {
  if (has_profiler()) profiler().push(fmt::format("kiln: {} {}", action, subject).c_str());
}

ProfiledRange::~ProfiledRange() {
  if (has_profiler()) profiler().pop();
}

}  // namespace kiln::core
