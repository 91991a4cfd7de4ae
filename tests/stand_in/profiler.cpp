// Stands in for Nsight Systems and for ROCTx, and prints the ranges on standard error.
#include <cstdio>

#include "runtime/base/nvtx_api.hpp"

namespace nvtx = kiln::core::nvtx;

// NOLINTBEGIN(readability-identifier-naming): the vendors chose these names.
extern "C" {

int roctxRangePushA(const char* name) { return std::fprintf(stderr, "<%s>", name); }
int roctxRangePop() { return std::fputs("</>", stderr); }

int InitializeInjectionNvtx2(const void* (*get_export_table)(std::uint32_t)) {
  nvtx::Function** places = nullptr;
  unsigned count = 0;
  const auto* callbacks = static_cast<const nvtx::Callbacks*>(get_export_table(nvtx::kCallbacksTable));
  if (callbacks->get_module_functions(nvtx::kCoreModule, &places, &count) == 0 || count <= nvtx::kRangePop)
    return 0;
  *places[nvtx::kRangePushA] = reinterpret_cast<nvtx::Function>(roctxRangePushA);
  *places[nvtx::kRangePop] = reinterpret_cast<nvtx::Function>(roctxRangePop);
  return 1;
}
}
// NOLINTEND(readability-identifier-naming)
