// The part of NVTX 3's interface between a program and a profiler that Kiln uses.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kiln::core::nvtx {

constexpr std::uint32_t kVersion = 3;
constexpr std::uint32_t kCallbacksTable = 1, kVersionTable = 3;
constexpr int kCoreModule = 1, kModules = 7;
constexpr unsigned kRangePushA = 9, kRangePop = 11;
constexpr unsigned kMostFunctions = 16;  // in a module

using Function = void (*)();

struct Callbacks {
  std::size_t size;
  int (*get_module_functions)(int module, Function*** table, unsigned* count);
};

struct VersionInfo {
  std::size_t size;
  std::uint32_t version;
  std::uint32_t reserved;
  void (*set_injection_version)(std::uint32_t);
};

using Initialize = int (*)(const void* (*get_export_table)(std::uint32_t));

}  // namespace kiln::core::nvtx
