// What a compiled kernel takes of a GPU, as its compiler reported it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/target.hpp"

namespace kiln::core {

// Per thread, but for the shared memory.
struct KernelResources {
  std::string name;
  std::int64_t registers = 0;                    // on AMD the vector registers, accumulators included
  std::int64_t spill_bytes = 0;                  // of those registers
  std::int64_t stack_bytes = 0;                  // local or scratch memory
  std::int64_t shared_bytes = 0;                 // static; AMD's LDS
  std::int64_t most_threads = kMaxBlockThreads;  // in a block, by its launch bounds

  // AMD only. Scalar registers spill into the lanes of vector ones, not into memory.
  std::int64_t accumulator_registers = 0;
  std::int64_t scalar_registers = 0;
  std::int64_t scalar_spills = 0;
};

// From ptxas's lines in NVRTC's log and the cubin, or from an AMD code object's metadata. A CPU kernel has
// none. Throws if the binary is malformed.
std::vector<KernelResources> resources_of(Backend backend, std::string_view binary, std::string_view log);

}  // namespace kiln::core
