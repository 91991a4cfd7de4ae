#pragma once

#include "runtime/device/cuda/context.hpp"
#include "runtime/device/memory.hpp"

namespace kiln::core::cuda {

class CudaPeerMemory final : public PeerMemory {
 public:
  CudaPeerMemory(Device& device, const Gpu& gpu) : device_(device), gpu_(gpu), driver_(gpu.driver) {}

  GpuId gpu_id() override;
  Memory allocate(std::size_t bytes) override { return allocate_on(device_, bytes); }
  IpcHandle offer(const Memory& memory) override;
  Memory map(const IpcHandle& handle, std::size_t bytes) override;
  void reach(int index, const Memory& memory) override;

 private:
  Device& device_;
  const Gpu& gpu_;
  const Driver& driver_;
};

}  // namespace kiln::core::cuda
