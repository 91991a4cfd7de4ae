#include "runtime/device/device.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/device/cpu/cpu_device.hpp"
#include "runtime/device/cuda/cuda_device.hpp"
#include "runtime/device/hip/hip_device.hpp"

namespace kiln::core {
namespace {

// The kernel reads the low bytes of each value, which are right if it is in range.
class RangeChecked final : public Kernel {
 public:
  RangeChecked(std::unique_ptr<const Kernel> kernel, std::vector<NarrowParameter> narrow)
      : kernel_(std::move(kernel)), narrow_(std::move(narrow)) {}

  void launch(const Geometry<std::uint32_t>& geometry, void* const* arguments, Stream stream) const override {
    launch_unless(false, geometry, arguments, stream);
  }

  const Partition* launch_unless(bool needs_whole_device, const Geometry<std::uint32_t>& geometry,
                                 void* const* arguments, Stream stream) const override {
    for (const auto& [position, type, text] : narrow_) {
      const std::int64_t value = *static_cast<const std::int64_t*>(arguments[position]);
      if (type.front() == 'i'   ? std::in_range<std::int32_t>(value)
          : type.front() == 'u' ? std::in_range<std::uint32_t>(value)
                                : value >= 0)
        continue;
      fail(KILN_INVALID_ARGUMENT,
           "`{}` is {}, which does not fit the kernel's parameter {}, of type {}; declare that as long long",
           text, value, position + 1, type);
    }
    return kernel_->launch_unless(needs_whole_device, geometry, arguments, stream);
  }

 private:
  std::unique_ptr<const Kernel> kernel_;
  std::vector<NarrowParameter> narrow_;
};

}  // namespace

void fail_no_entry(const EntryPoint& entry) {
  fail(KILN_COMPILE_FAILED, "the binary has no kernel '{}'; declare it __global__", entry.name);
}

void fail_shared_memory(std::string_view kernel, std::uint32_t dynamic, int fixed, int limit) {
  fail(KILN_INVALID_ARGUMENT,
       "{} asks for {} bytes of dynamic shared memory beside {} static; this GPU allows {} in all", kernel,
       dynamic, fixed, limit);
}

bool Device::holds(const kiln_tensor& tensor) const { return is_memory_of(tensor.device, facts_.id); }

void Device::encode_tensor_map(const MappedTensor& /*tensor*/, void* /*map*/) {
  fail(KILN_INVALID_ARGUMENT, "tensor maps need sm_90 or later, and {} is {}", facts_.name,
       facts_.target.name);
}

const Kernels& Device::load(const Digest& key, const Binary& binary, const std::vector<EntryPoint>& entries) {
  std::string request(key.raw());
  for (const EntryPoint& entry : entries) request += entry.name + (entry.uses_dynamic_shared ? '+' : '-');
  const auto find = [&]() -> const Kernels* {
    const std::scoped_lock lock(mutex_);
    const auto known = loaded_.find(request);
    return known != loaded_.end() ? &known->second : nullptr;
  };
  // One that is loaded need not wait for another to be.
  if (const Kernels* known = find()) return *known;
  const std::scoped_lock one_at_a_time(loading_);
  if (const Kernels* known = find()) return *known;
  Kernels kernels = load_anew(binary, entries);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!entries[i].narrow.empty())
      kernels[i] = std::make_unique<RangeChecked>(std::move(kernels[i]), entries[i].narrow);
  }
  const std::scoped_lock whole_across_a_fork(mutex_);
  return loaded_.emplace(request, std::move(kernels)).first->second;
}

const std::vector<BackendEntry>& backends() {
  static const auto* const table = new std::vector<BackendEntry>{
      {"cuda", Backend::kCuda, KILN_DEVICE_CUDA, discover_cuda},
      {"hip", Backend::kHip, KILN_DEVICE_HIP, discover_hip},
      {"cpu", Backend::kCpu, KILN_DEVICE_CPU, discover_cpu},
  };
  return *table;
}

std::string describe_device(kiln_device id) {
  if (id.type == KILN_DEVICE_CPU && id.index >= 0 && id.index < std::ssize(kCpuTargets))
    return std::string(kCpuTargets[id.index]);
  if (id.type == KILN_DEVICE_CUDA_MANAGED) return "CUDA's managed memory";
  const auto backend = std::ranges::find(backends(), id.type, &BackendEntry::device_type);
  if (backend != backends().end()) return fmt::format("{}:{}", backend->name, id.index);
  return fmt::format("DLPack device type {}", id.type);
}

Device& device_with_id(kiln_device id) {
  const auto backend = std::ranges::find(backends(), id.type, &BackendEntry::device_type);
  if (backend == backends().end()) {
    fail(KILN_INVALID_ARGUMENT, "Kiln cannot run on {}; its back ends are {}", describe_device(id),
         join(names_of(backends())));
  }
  const Discovery& found = backend->discover();
  if (found.devices.empty())
    fail(KILN_UNAVAILABLE, "there is no device {}: {}", describe_device(id), found.note);
  std::vector<std::string> names;
  for (Device* device : found.devices) {
    if (device->facts().id.index == id.index) return *device;
    names.push_back(device->facts().name);
  }
  fail(KILN_INVALID_ARGUMENT, "there is no device {}, only {}", describe_device(id), join(names));
}

Device& device_named(std::string_view name) {
  if (const auto* cpu = std::ranges::find(kCpuTargets, name); cpu != kCpuTargets.end())
    return device_with_id({KILN_DEVICE_CPU, static_cast<int>(cpu - kCpuTargets.begin())});
  const std::size_t colon = name.find(':');
  for (const BackendEntry& backend : backends()) {
    if (name.empty() && !backend.discover().devices.empty()) return *backend.discover().devices.front();
    if (name.substr(0, colon) != backend.name) continue;
    const int index =
        colon == std::string_view::npos ? 0 : parse_number<int>(name.substr(colon + 1)).value_or(-1);
    if (index >= 0) return device_with_id({backend.device_type, index});
  }
  fail(KILN_INVALID_ARGUMENT, "unknown device '{}'; use cuda:N, hip:N, cpu, cpu:wave64 or cpu:sm_90a", name);
}

}  // namespace kiln::core
