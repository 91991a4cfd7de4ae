#include "runtime/device/hip/hip_peer_memory.hpp"

#include "runtime/base/error.hpp"

namespace kiln::core::hip {

// By its place on the bus, since not every AMD GPU has a serial number to make a UUID from.
GpuId HipPeerMemory::gpu_id() {
  GpuId id{};
  driver_.check(driver_.bus_id(id.data(), static_cast<int>(id.size()), gpu_.ordinal), "identify a device");
  return id;
}

double HipPeerMemory::ticks_per_second() {
  int kilohertz = 0;
  driver_.check(driver_.device_attribute(&kilohertz, kDeviceWallClockRate, gpu_.ordinal),
                "read a clock's rate");
  if (kilohertz <= 0) fail(KILN_UNAVAILABLE, "hip:{} has no steady clock to give up a wait by", gpu_.ordinal);
  return 1e3 * kilohertz;
}

// Only fine-grained memory is coherent with other GPUs while a kernel runs.
PeerMemory::Memory HipPeerMemory::allocate(std::size_t bytes) {
  const DeviceScope scope(gpu_);
  void* memory = nullptr;
  driver_.check(driver_.allocate_with_flags(&memory, bytes, kFineGrained),
                fmt::format("allocate {} bytes", bytes));
  return {static_cast<char*>(memory), driver_.release};
}

IpcHandle HipPeerMemory::offer(const Memory& memory) {
  const DeviceScope scope(gpu_);
  IpcHandle handle{};
  driver_.check(driver_.export_memory(&handle, memory.get()), "offer memory to other processes");
  return handle;
}

PeerMemory::Memory HipPeerMemory::map(const IpcHandle& handle, std::size_t /*bytes*/) {
  const DeviceScope scope(gpu_);
  void* memory = nullptr;
  driver_.check(driver_.open_memory(&memory, handle, kEnablePeerAccessAsNeeded),
                "map another process's memory");
  return {static_cast<char*>(memory), driver_.close_memory};
}

void HipPeerMemory::reach(int index, const Memory& /*memory*/) {
  if (index == gpu_.ordinal) return;
  const DeviceScope scope(gpu_);
  int can_reach = 0;
  driver_.check(driver_.can_access_peer(&can_reach, gpu_.ordinal, index), "ask about peer access");
  if (can_reach == 0) fail(KILN_UNAVAILABLE, "hip:{} has no access to hip:{}", gpu_.ordinal, index);
  const Result result = driver_.enable_peer_access(index, 0);
  // Else the caller's next check would find it.
  if (result == kErrorPeerAccessAlreadyEnabled)
    driver_.take_last_error();
  else
    driver_.check(result, "enable peer access");
}

}  // namespace kiln::core::hip
