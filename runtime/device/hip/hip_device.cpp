#include "runtime/device/hip/hip_device.hpp"

#include <cstring>

#include "runtime/base/error.hpp"
#include "runtime/device/capture.hpp"
#include "runtime/device/hip/hip_kernel.hpp"
#include "runtime/device/hip/hip_peer_memory.hpp"

namespace kiln::core {
namespace {

using namespace hip;

class HipDevice final : public Device {
 public:
  HipDevice(DeviceFacts facts, const Gpu& gpu) : Device(std::move(facts)), driver_(gpu.driver), gpu_(gpu) {}

  void* allocate(std::size_t bytes) override {
    const DeviceScope scope(gpu_);
    void* memory = nullptr;
    driver_.check(driver_.allocate(&memory, std::max<std::size_t>(bytes, 1)),
                  fmt::format("allocate {} bytes", bytes));
    return memory;
  }

  void release(void* memory) override {
    const DeviceScope scope(gpu_);
    driver_.release(memory);
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    const DeviceScope scope(gpu_);
    if (bytes > 0) driver_.check(driver_.copy(to, from, bytes, kCopyByAddress, stream), "copy memory");
    synchronize(stream);
  }

  void synchronize(Stream stream) override {
    const DeviceScope scope(gpu_);
    driver_.check(driver_.synchronize(stream), "finish the stream's work");
  }

  bool is_idle(Stream stream) override {
    const DeviceScope scope(gpu_);
    const Result result = driver_.query_stream(stream);
    if (result != kErrorNotReady) driver_.check(result, "finish the stream's work");
    return result == kSuccess;
  }

  bool is_capturing(Stream stream) override { return is_being_captured(driver_, stream); }

  void while_current(const std::function<void()>& calls) override {
    const DeviceScope scope(gpu_);
    calls();
  }

  PeerMemory& peer_memory() override { return peer_memory_; }

  std::unique_ptr<Recording> record(std::function<void(Stream)> enqueue) override {
    const DeviceScope scope(gpu_);
    return std::make_unique<GraphRecording<Gpu, DeviceScope>>(gpu_, enqueue);
  }

 private:
  Kernels load_anew(const Binary& binary, const std::vector<EntryPoint>& entries) override {
    return load_kernels(gpu_, binary, entries);
  }

  const Driver& driver_;
  Gpu gpu_;
  HipPeerMemory peer_memory_{gpu_};
};

std::string text_in(const std::array<char, 256>& field) {
  return {field.data(), ::strnlen(field.data(), field.size())};
}

Device* detect(const Driver& driver, int ordinal) {
  Properties properties{};
  driver.check(driver.properties(&properties, ordinal), "describe a device");
  Target target = Target::of_hip_device(text_in(properties.target_id));
  if (properties.wave_size != target.wave_size) {
    fail(KILN_UNAVAILABLE, "it runs waves of {}, and Kiln compiles for {} with waves of {}",
         properties.wave_size, target.name, target.wave_size);
  }
  return new HipDevice({.id = {KILN_DEVICE_HIP, ordinal},
                        .name = fmt::format("hip:{}", ordinal),
                        .model = text_in(properties.name),
                        .target = std::move(target),
                        .multiprocessors = properties.compute_units},
                       {driver, ordinal, static_cast<int>(properties.shared_per_block)});
}

Discovery discover() try {
  const Driver& driver = Driver::get();
  int count = 0;
  if (const Result result = driver.device_count(&count); result != kSuccess) {
    fail(KILN_UNAVAILABLE,
         "the HIP runtime did not start: {}; check rocminfo, access to /dev/kfd and HIP_VISIBLE_DEVICES",
         driver.describe(result));
  }
  int version = 0;  // 10,000,000 x major + 100,000 x minor + patch
  driver.check(driver.runtime_version(&version), "ask its version");
  Discovery found{{},
                  fmt::format("HIP {}.{}, {} devices", version / 10'000'000, version / 100'000 % 100, count)};
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    try {
      found.devices.push_back(detect(driver, ordinal));
    } catch (const Error& error) {
      found.note += fmt::format("; hip:{} is left out: {}", ordinal, error.what());
    }
  }
  return found;
} catch (const Error& error) {
  return {{}, error.what()};
}

}  // namespace

const Discovery& discover_hip() {
  static const Discovery* const found = new Discovery(discover());
  return *found;
}

}  // namespace kiln::core
