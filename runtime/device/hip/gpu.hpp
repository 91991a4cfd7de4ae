#pragma once

#include "runtime/device/hip/driver.hpp"

namespace kiln::core::hip {

struct Gpu {
  const Driver& driver;
  int ordinal;
  int shared_limit;
};

// Makes a GPU the thread's current one for a while, and leaves the caller's as it was.
class DeviceScope {
 public:
  explicit DeviceScope(const Gpu& gpu) : gpu_(gpu) {
    gpu.driver.check(gpu.driver.current_device(&callers_), "find the current device");
    if (callers_ != gpu.ordinal) [[unlikely]]
      gpu.driver.check(gpu.driver.set_device(gpu.ordinal), "select a device");
  }

  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

  ~DeviceScope() {
    if (callers_ != gpu_.ordinal) [[unlikely]]
      gpu_.driver.set_device(callers_);
  }

 private:
  const Gpu& gpu_;
  int callers_ = 0;
};

}  // namespace kiln::core::hip
