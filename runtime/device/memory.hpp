#pragma once

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/device/device.hpp"

namespace kiln::core {

// Not initialised.
using DeviceMemory = std::shared_ptr<char>;

inline DeviceMemory allocate_on(Device& device, std::size_t bytes) {
  return {static_cast<char*>(device.allocate(bytes)), [&device](char* memory) {
            try {
              device.release(memory);
            } catch (const Error& error) {
              log(LogLevel::kInfo, error.what());
            }
          }};
}

// For memory that something may yet use, for all that this process knows.
void keep_for_good(DeviceMemory memory);

}  // namespace kiln::core
