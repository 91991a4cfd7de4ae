#pragma once

#include "runtime/device/capture.hpp"
#include "runtime/device/cuda/context.hpp"
#include "runtime/device/hip/gpu.hpp"

namespace kiln::test {

// Calls `use(driver, stream)` as a program would that has made that GPU current, and a stream on it.
template <class Use>
void with_driver(kiln_device device, const Use& use) {
  const auto with_stream = [&](const auto& driver) {
    void* stream = nullptr;
    driver.check(driver.create_stream(&stream, core::kStreamNonBlocking), "create a stream");
    use(driver, stream);
    driver.destroy_stream(stream);
  };
  if (device.type == KILN_DEVICE_CUDA) {
    const core::cuda::Gpu gpu(core::cuda::Driver::get(), device.index);
    const core::cuda::ContextScope scope(gpu);
    with_stream(gpu.driver);
  } else {
    const core::hip::Gpu gpu{core::hip::Driver::get(), device.index, 0};
    const core::hip::DeviceScope scope(gpu);
    with_stream(gpu.driver);
  }
}

}  // namespace kiln::test
