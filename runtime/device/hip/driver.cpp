#include "runtime/device/hip/driver.hpp"

#include "runtime/base/settings.hpp"
#include "runtime/base/shared_library.hpp"

namespace kiln::core::hip {
namespace {

constexpr std::string_view kExpected = "the HIP runtime of ROCm 6 or 7";
constexpr std::string_view kAdvice = "install ROCm 6 or 7, and set ROCM_PATH if it is not in /opt/rocm";

SharedLibrary open_library() {
  // Streams and memory belong to one copy of the runtime, so the program's own comes first. PyTorch's has no
  // version in its name.
  for (const char* name : {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"}) {
    if (void* handle = ::dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) return {handle, name, kExpected, kAdvice};
  }
  std::string reason = "there is no libamdhip64.so.7 or libamdhip64.so.6";
  for (const std::string& folder : library_folders()) {
    for (const char* name : {"libamdhip64.so.7", "libamdhip64.so.6"}) {
      const std::string path = folder + name;
      if (void* handle = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL))
        return {handle, path, kExpected, kAdvice};
      // One that is there but broken tells more than those that are not.
      if (const std::string error = ::dlerror(); !error.starts_with(path + ": cannot open")) reason = error;
    }
  }
  fail(KILN_UNAVAILABLE, "the HIP runtime did not load ({}); {}", reason, kAdvice);
}

Driver open_driver() {
  const SharedLibrary library = open_library();
  Driver driver;
#define KILN_RESOLVE(member, symbol, signature) library.resolve(#symbol, driver.member);
  KILN_HIP_FUNCTIONS(KILN_RESOLVE)
#undef KILN_RESOLVE
  return driver;
}

}  // namespace

std::vector<std::string> library_folders() {
  std::vector<std::string> folders{""};
  for (const std::string& root :
       {environment("ROCM_PATH"), environment("HIP_PATH"), std::string("/opt/rocm")}) {
    if (!root.empty()) folders.push_back(root + "/lib/");
  }
  return folders;
}

const Driver& Driver::get() {
  static const Driver driver = open_driver();
  return driver;
}

std::string Driver::describe(Result result) const {
  return fmt::format("{} ({})", error_string(result), error_name(result));
}

void Driver::raise(Result result, std::string_view action) const {
  fail(KILN_DEVICE_ERROR, "the HIP runtime could not {}: {}", action, describe(result));
}

}  // namespace kiln::core::hip
