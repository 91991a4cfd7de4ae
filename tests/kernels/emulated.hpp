#pragma once

#include <kiln/kiln.hpp>

namespace kiln::test {

// Puts a module's NVIDIA variants on the CPU, with emulated/ in the place of the headers that hold PTX. Its
// sources are in that folder of kernels/.
void add_emulated(Runtime& runtime, const std::string& module, const std::string& family);

}  // namespace kiln::test
