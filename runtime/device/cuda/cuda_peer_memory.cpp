#include "runtime/device/cuda/cuda_peer_memory.hpp"

#include <bit>

namespace kiln::core::cuda {

GpuId CudaPeerMemory::gpu_id() {
  GpuId id{};
  driver_.check(driver_.device_uuid(&id, gpu_.ordinal), "identify a device");
  return id;
}

IpcHandle CudaPeerMemory::offer(const Memory& memory) {
  const ContextScope scope(gpu_);
  IpcHandle handle{};
  driver_.check(driver_.export_memory(&handle, std::bit_cast<Address>(memory.get())),
                "offer memory to other processes");
  return handle;
}

PeerMemory::Memory CudaPeerMemory::map(const IpcHandle& handle, std::size_t /*bytes*/) {
  const ContextScope scope(gpu_);
  Address address = 0;
  driver_.check(driver_.open_memory(&address, handle, kEnablePeerAccessAsNeeded),
                "map another process's memory");
  return {std::bit_cast<char*>(address), [&driver = driver_, context = driver_.current()](char* memory) {
            if (driver.push_context(context) != kSuccess) return;
            driver.close_memory(std::bit_cast<Address>(memory));
            Context left = nullptr;
            driver.pop_context(&left);
          }};
}

void CudaPeerMemory::reach(int index, const Memory& memory) {
  const ContextScope scope(gpu_);
  Ordinal other = 0;
  driver_.check(driver_.device_at(&other, index), "open a device");
  if (other == gpu_.ordinal) return;
  int can_reach = 0;
  driver_.check(driver_.can_access_peer(&can_reach, gpu_.ordinal, other), "ask about peer access");
  if (can_reach == 0) fail(KILN_UNAVAILABLE, "{} has no access to cuda:{}", device_.facts().name, index);
  Context owner = nullptr;
  driver_.check(driver_.pointer_attribute(static_cast<void*>(&owner), kPointerContext,
                                          std::bit_cast<Address>(memory.get())),
                "find the context of a peer's memory");
  if (const Result result = driver_.enable_peer_access(owner, 0); result != kErrorPeerAccessAlreadyEnabled)
    driver_.check(result, "enable peer access");
}

}  // namespace kiln::core::cuda
