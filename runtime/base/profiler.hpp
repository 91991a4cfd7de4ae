// Named ranges on the timelines of Nsight Systems (NVTX) and of rocprofv3 (ROCTx).
#pragma once

#include <string_view>

namespace kiln::core {

// Whether the process was started by one of them.
bool has_profiler();

// Lasts as long as the object, on its thread. It is named "kiln: " and the two words.
class ProfiledRange {
 public:
  ProfiledRange(std::string_view action, std::string_view subject);
  ProfiledRange(const ProfiledRange&) = delete;
  ProfiledRange& operator=(const ProfiledRange&) = delete;
  ~ProfiledRange();
};

}  // namespace kiln::core
