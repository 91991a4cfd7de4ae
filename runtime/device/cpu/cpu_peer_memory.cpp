#include "runtime/device/cpu/cpu_peer_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"

namespace kiln::core {
namespace {

struct Unmap {
  void operator()(char* memory) const noexcept { ::munmap(memory, bytes); }

  std::size_t bytes;
  std::shared_ptr<FileDescriptor> file;
};

struct Address {
  pid_t process;
  int descriptor;
};

PeerMemory::Memory map_file(FileDescriptor file, std::size_t bytes) {
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED)
    fail(KILN_DEVICE_ERROR, "cannot map {} bytes of shared memory: {}", bytes, describe_errno(errno));
  return {static_cast<char*>(memory), Unmap{bytes, std::make_shared<FileDescriptor>(std::move(file))}};
}

}  // namespace

PeerMemory::Memory CpuPeerMemory::allocate(std::size_t bytes) {
  FileDescriptor file = memory_file();
  if (::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0)
    fail(KILN_OUT_OF_MEMORY, "cannot allocate {} bytes of shared memory: {}", bytes, describe_errno(errno));
  return map_file(std::move(file), bytes);
}

IpcHandle CpuPeerMemory::offer(const Memory& memory) {
  const Address address{::getpid(), std::get_deleter<Unmap>(memory)->file->get()};
  IpcHandle handle{};
  std::memcpy(handle.data(), &address, sizeof(address));
  return handle;
}

PeerMemory::Memory CpuPeerMemory::map(const IpcHandle& handle, std::size_t bytes) {
  Address address{};
  std::memcpy(&address, handle.data(), sizeof(address));
  const std::string path = fmt::format("/proc/{}/fd/{}", address.process, address.descriptor);
  // In another namespace, that number may be some other process's.
  if (std::error_code missing; fs::file_size(path, missing) != bytes)
    fail(KILN_DEVICE_ERROR, "{} is not a peer's heap: {}", path,
         missing ? missing.message() : "its size differs");
  FileDescriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!file) fail(KILN_DEVICE_ERROR, "cannot open {}: {}", path, describe_errno(errno));
  return map_file(std::move(file), bytes);
}

}  // namespace kiln::core
