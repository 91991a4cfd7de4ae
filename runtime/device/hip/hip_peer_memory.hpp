#pragma once

#include "runtime/device/hip/gpu.hpp"

namespace kiln::core::hip {

class HipPeerMemory final : public PeerMemory {
 public:
  explicit HipPeerMemory(const Gpu& gpu) : gpu_(gpu), driver_(gpu.driver) {}

  GpuId gpu_id() override;
  double ticks_per_second() override;
  Memory allocate(std::size_t bytes) override;
  IpcHandle offer(const Memory& memory) override;
  Memory map(const IpcHandle& handle, std::size_t bytes) override;
  void reach(int index, const Memory& memory) override;

 private:
  const Gpu& gpu_;
  const Driver& driver_;
};

}  // namespace kiln::core::hip
