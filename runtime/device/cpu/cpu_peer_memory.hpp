#pragma once

#include "runtime/device/peer_memory.hpp"

namespace kiln::core {

// Anonymous files, which other processes of this user open through /proc. So a crash leaves nothing behind.
class CpuPeerMemory final : public PeerMemory {
 public:
  GpuId gpu_id() override { return {}; }
  Memory allocate(std::size_t bytes) override;
  IpcHandle offer(const Memory& memory) override;
  Memory map(const IpcHandle& handle, std::size_t bytes) override;
  void reach(int /*index*/, const Memory& /*memory*/) override {}
};

}  // namespace kiln::core
