#pragma once

#include <array>
#include <memory>

namespace kiln::core {

// Both vendors' have this size.
using IpcHandle = std::array<char, 64>;
using GpuId = std::array<char, 16>;

// Memory that the kernels of other devices and processes on this host can use. Each device has one of these.
class PeerMemory {
 public:
  using Memory = std::shared_ptr<char>;

  virtual ~PeerMemory() = default;

  // The same in every process.
  virtual GpuId gpu_id() = 0;
  // Of the clock that kernels give up waiting by.
  virtual double ticks_per_second() { return 1e9; }

  // Not initialised.
  virtual Memory allocate(std::size_t bytes) = 0;

  // For another process, which must let go of its mapping before this one frees the memory.
  virtual IpcHandle offer(const Memory& memory) = 0;
  virtual Memory map(const IpcHandle& handle, std::size_t bytes) = 0;

  // Lets this device use what another of its back end, with that index, has allocated in this process.
  virtual void reach(int index, const Memory& memory) = 0;
};

}  // namespace kiln::core
