#include "runtime/device/cuda/driver.hpp"

#include <dlfcn.h>

#include "runtime/base/error.hpp"
#include "runtime/base/settings.hpp"

namespace kiln::core::cuda {
namespace {

Driver open_driver() {
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(KILN_UNAVAILABLE, "the NVIDIA driver did not load ({}); install release 525 or later", ::dlerror());
  }
  Driver driver;
  driver.get_proc_address =
      reinterpret_cast<decltype(driver.get_proc_address)>(::dlsym(library, "cuGetProcAddress_v2"));
  if (driver.get_proc_address == nullptr) {
    fail(KILN_UNAVAILABLE, "the NVIDIA driver is older than CUDA 12; install release 525 or later");
  }
#define KILN_RESOLVE(member, symbol, version, signature) \
  driver.member = reinterpret_cast<decltype(driver.member)>(driver.resolve(#symbol, version));
  KILN_CUDA_FUNCTIONS(KILN_RESOLVE)
  if (const Result result = driver.init(0); result != kSuccess) {
    fail(KILN_UNAVAILABLE, "the NVIDIA driver did not start: {}; check nvidia-smi and CUDA_VISIBLE_DEVICES",
         driver.describe(result));
  }
  driver.check(driver.driver_version(&driver.version), "ask its version");
#define KILN_RESOLVE_IF_NEW_ENOUGH(member, symbol, since, signature) \
  if (driver.version >= (since)) KILN_RESOLVE(member, symbol, since, signature)
  KILN_CUDA_NEWER_FUNCTIONS(KILN_RESOLVE_IF_NEW_ENOUGH)
#undef KILN_RESOLVE_IF_NEW_ENOUGH
#undef KILN_RESOLVE
  return driver;
}

}  // namespace

std::vector<std::string> library_folders() {
  std::vector<std::string> folders{""};
  for (const std::string& toolkit : {environment("CUDA_HOME"), std::string("/usr/local/cuda")}) {
    if (!toolkit.empty()) folders.push_back(toolkit + "/lib64/");
  }
  return folders;
}

const Driver& Driver::get() {
  static const Driver driver = open_driver();
  return driver;
}

void* Driver::resolve(const char* symbol, int symbol_version) const {
  void* function = nullptr;
  const Result result =
      get_proc_address(symbol, &function, symbol_version, kLegacyDefaultStreamSymbols, nullptr);
  if (result != kSuccess || function == nullptr) {
    fail(KILN_UNAVAILABLE,
         "libcuda.so.1 has no {} (error {}): it is a stub, or too old; install driver release 525 or later",
         symbol, result);
  }
  return function;
}

std::string Driver::describe(Result result) const {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (error_name(result, &name) != kSuccess || error_string(result, &meaning) != kSuccess) {
    return fmt::format("error {}", result);
  }
  return fmt::format("{} ({})", meaning, name);
}

void Driver::raise(Result result, std::string_view action) const {
  fail(result == kErrorOutOfMemory ? KILN_OUT_OF_MEMORY : KILN_DEVICE_ERROR,
       "the CUDA driver could not {}: {}", action, describe(result));
}

}  // namespace kiln::core::cuda
