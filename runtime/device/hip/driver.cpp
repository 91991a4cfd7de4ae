#include "runtime/device/hip/driver.hpp"

#include "runtime/base/settings.hpp"
#include "runtime/base/shared_library.hpp"

namespace kiln::core::hip {
namespace {

constexpr std::string_view kExpected = "the HIP runtime of ROCm 6 or 7";
constexpr std::string_view kAdvice = "install ROCm 6 or 7, and set ROCM_PATH if it is not in /opt/rocm";

Driver open_driver() {
  const SharedLibrary library =
      SharedLibrary::find({"libamdhip64.so.7", "libamdhip64.so.6"}, library_folders(), kExpected, kAdvice);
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
  fail(result == kErrorOutOfMemory ? KILN_OUT_OF_MEMORY : KILN_DEVICE_ERROR,
       "the HIP runtime could not {}: {}", action, describe(result));
}

}  // namespace kiln::core::hip
