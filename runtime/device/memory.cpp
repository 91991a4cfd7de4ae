#include "runtime/device/memory.hpp"

namespace kiln::core {

void keep_for_good(DeviceMemory memory) {
  static Mutex mutex;
  static auto* const kept = new std::vector<DeviceMemory>;
  const std::scoped_lock lock(mutex);
  kept->push_back(std::move(memory));
}

}  // namespace kiln::core
