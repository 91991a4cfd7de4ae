// The one interface behind which every back end detects, loads, launches, allocates and times.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kiln/kiln.h"
#include "runtime/base/geometry.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/mutex.hpp"
#include "runtime/base/target.hpp"
#include "runtime/base/tensor_map.hpp"
#include "runtime/device/peer_memory.hpp"

namespace kiln::core {

using Stream = void*;
using Binary = std::shared_ptr<const std::string>;

// What a context has of its device. NVIDIA's green contexts have a part of it, and some GPUs have small
// clusters.
struct Partition {
  bool operator==(const Partition&) const = default;

  int multiprocessors;
  int largest_cluster;  // in blocks
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  // `arguments` points at each parameter's value, and is not kept.
  virtual void launch(const Geometry<std::uint32_t>& geometry, void* const* arguments,
                      Stream stream) const = 0;

  // The same, unless it `needs_whole_device` and the stream's context has less. That is then returned.
  virtual const Partition* launch_unless(bool /*needs_whole_device*/, const Geometry<std::uint32_t>& geometry,
                                         void* const* arguments, Stream stream) const {
    launch(geometry, arguments, stream);
    return nullptr;
  }
};

using Kernels = std::vector<std::unique_ptr<const Kernel>>;

// A parameter that is given 64 signed bits, and is declared with another range.
struct NarrowParameter {
  std::size_t position;
  std::string type;  // "int", "unsigned" or "size_t"
  std::string text;  // of the expression that it is given
};

struct EntryPoint {
  std::string name;  // of its symbol
  bool uses_dynamic_shared = false;
  std::vector<NarrowParameter> narrow{};
};

// The refusals that every GPU words alike.
[[noreturn]] void fail_no_entry(const EntryPoint& entry);
[[noreturn]] void fail_shared_memory(std::string_view kernel, std::uint32_t dynamic, int fixed, int limit);

// Work that was recorded once, and can be run many times.
class Recording {
 public:
  virtual ~Recording() = default;

  // Runs it to the end, and returns the seconds that took on the device.
  virtual double replay() = 0;
};

struct DeviceFacts {
  kiln_device id;
  std::string name;  // "cuda:0"
  std::string model;
  Target target;
  int multiprocessors = 0;
  int driver_major = 0;  // the newest compiler release whose code it can load; 0 for any
};

// Devices and their kernels last as long as the process, so that no queued launch or captured graph is left
// pointing at unloaded code. Thread-safe.
class Device {
 public:
  explicit Device(DeviceFacts facts) : facts_(std::move(facts)) {}
  virtual ~Device() = default;

  const DeviceFacts& facts() const { return facts_; }

  // Whether the tensor is in this device's own memory, or in managed memory that counts as it.
  bool holds(const kiln_tensor& tensor) const;

  // A kernel for each entry point. `key` stands for the binary, which is loaded once.
  const Kernels& load(const Digest& key, const Binary& binary, const std::vector<EntryPoint>& entries);

  // Aligned to 256 bytes.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* memory) = 0;
  // Complete on return.
  virtual void copy(void* to, const void* from, std::size_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;
  virtual bool is_idle(Stream stream) = 0;
  // Whether what is launched on it goes into a graph that keeps the parameters.
  virtual bool is_capturing(Stream /*stream*/) { return false; }

  // For calls to a vendor's library that goes by the thread's current GPU.
  virtual void while_current(const std::function<void()>& calls) = 0;

  virtual PeerMemory& peer_memory() = 0;

  // Writes kTensorMapBytes. Throws on a device that has no tensor memory accelerator.
  virtual void encode_tensor_map(const MappedTensor& tensor, void* map);

  // Records what `enqueue` puts on the stream it is given. The function must outlive the recording.
  virtual std::unique_ptr<Recording> record(std::function<void(Stream)> enqueue) = 0;

 private:
  virtual Kernels load_anew(const Binary& binary, const std::vector<EntryPoint>& entries) = 0;

  DeviceFacts facts_;
  SlowMutex loading_;
  Mutex mutex_;
  std::map<std::string, Kernels> loaded_;
};

// What a back end found when it first looked.
struct Discovery {
  std::vector<Device*> devices;
  std::string note;  // the driver's version, or why there are no devices
};

struct BackendEntry {
  std::string_view name;
  Backend backend;
  std::int32_t device_type;
  const Discovery& (*discover)();
};

// GPUs first.
const std::vector<BackendEntry>& backends();

// Both throw, saying what there is instead. Only the back end in question is initialised.
Device& device_with_id(kiln_device id);
Device& device_named(std::string_view name);  // "" is the first GPU, else the CPU

std::string describe_device(kiln_device id);

// Managed memory is every NVIDIA GPU's: DLPack gives it the index 0, whichever made it.
inline bool is_memory_of(kiln_device memory, kiln_device device) {
  if (memory.type == KILN_DEVICE_CUDA_MANAGED)
    return device.type == KILN_DEVICE_CUDA || device.type == memory.type;
  return memory.type == device.type && memory.index == device.index;
}

}  // namespace kiln::core
