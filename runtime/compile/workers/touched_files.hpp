// Which files a compiler reads, or looks for in vain. NVRTC has no way to say, so a worker defines the C
// library's functions that open and examine files, and every compiler's calls come here first.
#pragma once

#include <string>
#include <vector>

namespace kiln::core {

void start_noting_files();

// The paths as the compiler spelled them, in the order in which it first touched them.
std::vector<std::string> stop_noting_files();

}  // namespace kiln::core
