#include "runtime/device/cuda/cuda_device.hpp"

#include <bit>
#include <cstring>

#include "runtime/base/error.hpp"
#include "runtime/device/capture.hpp"
#include "runtime/device/cuda/cuda_kernel.hpp"
#include "runtime/device/cuda/cuda_peer_memory.hpp"

namespace kiln::core {
namespace {

using namespace cuda;

// On Blackwell the driver may set this bit of a tensor map wrongly, if the tensor's allocation is under 128
// KiB, and loads then fault. Clearing it is NVIDIA's remedy, in the known issues of driver 595.71.05.
constexpr unsigned kBlackwellFaultBit = 85;

// Its allocation is unknown, but is no smaller than it is.
bool is_small(const MappedTensor& tensor) {
  std::uint64_t bytes = tensor.element_bytes;
  for (std::size_t i = 0; i < tensor.rank; ++i) bytes += (tensor.extents[i] - 1) * tensor.stride_bytes[i];
  return bytes < std::uint64_t{128} * 1024;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(DeviceFacts facts, const Driver& driver, Ordinal ordinal)
      : Device(std::move(facts)), driver_(driver), gpu_(driver, ordinal) {}

  void* allocate(std::size_t bytes) override {
    const ContextScope scope(gpu_);
    Address address = 0;
    driver_.check(driver_.allocate(&address, std::max<std::size_t>(bytes, 1)),
                  fmt::format("allocate {} bytes", bytes));
    return std::bit_cast<void*>(address);
  }

  void release(void* memory) override {
    const ContextScope scope(gpu_);
    driver_.release(std::bit_cast<Address>(memory));
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    const ContextScope scope(gpu_);
    if (bytes > 0) {
      driver_.check(driver_.copy(std::bit_cast<Address>(to), std::bit_cast<Address>(from), bytes, stream),
                    "copy memory");
    }
    synchronize(stream);
  }

  void synchronize(Stream stream) override {
    const ContextScope scope(gpu_);
    driver_.check(driver_.synchronize(stream), "finish the stream's work");
  }

  bool is_idle(Stream stream) override {
    const ContextScope scope(gpu_);
    const Result result = driver_.query_stream(stream);
    if (result != kErrorNotReady) driver_.check(result, "finish the stream's work");
    return result == kSuccess;
  }

  bool is_capturing(Stream stream) override { return is_being_captured(driver_, stream); }

  void while_current(const std::function<void()>& calls) override {
    const ContextScope scope(gpu_);
    calls();
  }

  PeerMemory& peer_memory() override { return peer_memory_; }

  // Copies do not look at values, so an unsigned type of the same size serves for any.
  void encode_tensor_map(const MappedTensor& tensor, void* map) override {
    if (facts().target.sm < 90) Device::encode_tensor_map(tensor, map);
    const std::array<std::uint32_t, kMaxMappedRank> steps{1, tensor.row_step, 1, 1, 1};
    // The driver's box counts the rows that are stepped over too.
    std::array box = tensor.box;
    box[1] *= tensor.row_step;
    alignas(128) std::array<std::byte, kTensorMapBytes> encoded;
    // Any context will do, but there must be one.
    const ContextScope scope(driver_, driver_.current() != nullptr ? nullptr : gpu_.primary());
    driver_.check(driver_.encode_tensor_map(
                      encoded.data(), kMappedTypes[std::countr_zero(tensor.element_bytes)], tensor.rank,
                      tensor.data, tensor.extents.data(), &tensor.stride_bytes[1], box.data(), steps.data(),
                      0, static_cast<int>(std::bit_width(tensor.swizzle_bytes / 32)), 0, 0),
                  "encode a tensor map");
    if (facts().target.sm / 100 == 1 && facts().target.sm < 130 && is_small(tensor))
      encoded[kBlackwellFaultBit / 8] &= ~std::byte{1U << (kBlackwellFaultBit % 8)};
    std::memcpy(map, encoded.data(), encoded.size());
  }

  std::unique_ptr<Recording> record(std::function<void(Stream)> enqueue) override {
    const ContextScope scope(gpu_);
    return std::make_unique<GraphRecording<Gpu, ContextScope>>(gpu_, enqueue);
  }

 private:
  Kernels load_anew(const Binary& binary, const std::vector<EntryPoint>& entries) override {
    return load_kernels(gpu_, {facts().multiprocessors, largest_cluster_of(facts().target)}, binary, entries);
  }

  const Driver& driver_;
  Gpu gpu_;
  CudaPeerMemory peer_memory_{*this, gpu_};
};

Device* detect(const Driver& driver, int index) {
  Ordinal ordinal = 0;
  driver.check(driver.device_at(&ordinal, index), "open a device");
  const auto attribute = [&](int which) {
    int value = 0;
    driver.check(driver.device_attribute(&value, which, ordinal), "read a device's attribute");
    return value;
  };
  std::array<char, 256> model{};
  driver.check(driver.device_name(model.data(), static_cast<int>(model.size()) - 1, ordinal),
               "read a device's name");
  DeviceFacts facts{.id = {KILN_DEVICE_CUDA, index},
                    .name = fmt::format("cuda:{}", index),
                    .model = model.data(),
                    .target = Target::of_cuda_device(attribute(kDeviceMajor), attribute(kDeviceMinor)),
                    .multiprocessors = attribute(kDeviceMultiprocessors),
                    .driver_major = driver.version / 1000};
  return new CudaDevice(std::move(facts), driver, ordinal);
}

Discovery discover() {
  Discovery found;
  try {
    const Driver& driver = Driver::get();
    int count = 0;
    driver.check(driver.device_count(&count), "count its devices");
    for (int index = 0; index < count; ++index) found.devices.push_back(detect(driver, index));
    found.note = fmt::format("driver for CUDA {}.{}, {} devices", driver.version / 1000,
                             driver.version % 1000 / 10, count);
  } catch (const Error& error) {
    found.note = error.what();
  }
  return found;
}

}  // namespace

kiln_device gpu_for_managed_memory(kiln_device memory, Stream stream) {
  const Driver& driver = Driver::get();
  const ContextScope scope(driver, is_default_stream(stream) ? nullptr : driver.context_of(stream));
  Ordinal ordinal = memory.index;
  if (driver.current() != nullptr) driver.check(driver.current_device(&ordinal), "find the context's GPU");
  return {KILN_DEVICE_CUDA, ordinal};
}

const Discovery& discover_cuda() {
  static const Discovery* const found = new Discovery(discover());
  return *found;
}

}  // namespace kiln::core
