#include "runtime/device/cuda/cuda_kernel.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <optional>

#include "runtime/base/error.hpp"
#include "runtime/device/capture.hpp"

namespace kiln::core::cuda {
namespace {

constexpr int kFirstToCaptureOverlap = 12030;

// A cubin, loaded into each context that has used it. Contexts are known by id, since their addresses are
// reused.
class Cubin {
 public:
  struct InContext {
    ContextId context;
    std::vector<Function> functions;
    Partition partition;
    bool has_whole_device;
    const InContext* next;
  };

  Cubin(const Gpu& gpu, Partition whole, Binary binary, std::vector<EntryPoint> entries)
      : gpu_(gpu),
        driver_(gpu.driver),
        whole_(whole),
        binary_(std::move(binary)),
        entries_(std::move(entries)) {}

  const std::string& name(std::size_t entry) const { return entries_[entry].name; }

  const InContext* find(ContextId context) const {
    const InContext* loaded = newest_.load(std::memory_order_acquire);
    while (loaded != nullptr && loaded->context != context) loaded = loaded->next;
    return loaded;
  }

  const InContext& in_current_context() {
    ContextId context = 0;
    driver_.check(driver_.context_id(nullptr, &context), "identify a context");
    if (const InContext* loaded = find(context)) return *loaded;
    const std::scoped_lock lock(mutex_);
    if (const InContext* loaded = find(context)) return *loaded;
    const RelaxedCapture relaxed(driver_);
    std::vector<Function> functions = load();
    const Partition partition = partition_of(context, functions);
    newest_ = &loaded_.emplace_back(
        InContext{context, std::move(functions), partition, partition == whole_, newest_});
    return loaded_.back();
  }

  // The function's static shared memory, and the device's limit on static and dynamic together.
  std::pair<int, int> shared_memory(Function function) const {
    std::pair<int, int> bytes;
    driver_.check(driver_.function_attribute(&bytes.first, kFunctionStaticShared, function),
                  "read a kernel's attribute");
    driver_.check(driver_.device_attribute(&bytes.second, kDeviceSharedOptIn, gpu_.ordinal),
                  "read a device's attribute");
    return bytes;
  }

 private:
  std::vector<Function> load() const {
    Module module = nullptr;
    if (const Result result = driver_.load_module(&module, binary_->data()); result != kSuccess) {
      driver_.raise(result, fmt::format("load the binary (it supports CUDA {}; NVRTC must be no newer)",
                                        driver_.version / 1000));
    }
    try {
      std::vector<Function> functions(entries_.size());
      std::ranges::transform(entries_, functions.begin(),
                             [&](const EntryPoint& entry) { return prepare(module, entry); });
      return functions;
    } catch (const Error&) {
      driver_.unload_module(module);
      throw;
    }
  }

  // The largest cluster is a context's, whatever the launch: on Hopper it is the same for any block and any
  // shared memory. The driver tells it only for a function, and may refuse one that has its cluster compiled
  // in. Asking is slow, so the usual answer serves the context's next cubin too. A smaller one may be this
  // function's own limit.
  Partition partition_of(ContextId context, const std::vector<Function>& functions) const {
    thread_local std::optional<ContextId> with_whole_device;
    if (with_whole_device == context) return whole_;
    Partition partition = whole_;
    if (driver_.context_resource != nullptr) {
      DeviceResource resource{};
      if (driver_.context_resource(driver_.current(), &resource, kResourceMultiprocessors) == kSuccess)
        partition.multiprocessors = static_cast<int>(resource.multiprocessors);
    }
    if (whole_.largest_cluster == 1) return partition;
    const LaunchConfig one_thread{{1, 1, 1}, {1, 1, 1}, 0, nullptr, nullptr, 0};
    for (Function function : functions) {
      if (int blocks = 0; driver_.largest_cluster(&blocks, function, &one_thread) == kSuccess) {
        partition.largest_cluster = std::clamp(blocks, 1, partition.largest_cluster);
        if (partition == whole_) with_whole_device = context;
      }
    }
    return partition;
  }

  // Shared memory is allowed once, up to the limit, because allowing each launch its own amount would race.
  Function prepare(Module module, const EntryPoint& entry) const {
    Function function = nullptr;
    const Result found = driver_.find_function(&function, module, entry.name.c_str());
    if (found == kErrorNotFound) fail_no_entry(entry);
    driver_.check(found, "load a kernel");
    if (whole_.largest_cluster > 1) driver_.set_function_attribute(function, kFunctionAllowLargeClusters, 1);
    if (entry.uses_dynamic_shared) {
      const auto [fixed, limit] = shared_memory(function);
      driver_.check(driver_.set_function_attribute(function, kFunctionMaxDynamicShared, limit - fixed),
                    "allow shared memory");
    }
    return function;
  }

  std::atomic<const InContext*> newest_ = nullptr;
  const Gpu& gpu_;
  const Driver& driver_;
  Partition whole_;
  Binary binary_;
  std::vector<EntryPoint> entries_;
  std::mutex mutex_;
  std::list<InContext> loaded_;
};

class CudaKernel final : public Kernel {
 public:
  CudaKernel(const Gpu& gpu, std::shared_ptr<Cubin> cubin, std::size_t entry)
      : driver_(gpu.driver), cubin_(std::move(cubin)), entry_(entry), gpu_(gpu) {}

  void launch(const Geometry<std::uint32_t>& geometry, void* const* arguments, Stream stream) const override {
    launch_unless(false, geometry, arguments, stream);
  }

  [[gnu::hot]] const Partition* launch_unless(bool needs_whole_device,
                                              const Geometry<std::uint32_t>& geometry, void* const* arguments,
                                              Stream stream) const override {
    const bool is_default = is_default_stream(stream);
    Context context = is_default ? driver_.current() : driver_.context_of(stream);
    ContextId id = 0;
    const bool known = context != nullptr && driver_.context_id(context, &id) == kSuccess;
    const Cubin::InContext* loaded = known ? cubin_->find(id) : nullptr;
    if (loaded == nullptr) [[unlikely]]
      return launch_in_new_context(is_default ? nullptr : context, needs_whole_device, geometry, arguments,
                                   stream);
    return submit(*loaded, needs_whole_device, geometry, arguments, stream);
  }

 private:
  // A stream's context is the caller's choice. The current one may just be there for another GPU, or absent.
  [[gnu::noinline]] const Partition* launch_in_new_context(Context of_stream, bool needs_whole_device,
                                                           const Geometry<std::uint32_t>& geometry,
                                                           void* const* arguments, Stream stream) const {
    const ContextScope scope = of_stream != nullptr ? ContextScope(driver_, of_stream) : ContextScope(gpu_);
    if (!gpu_.is_current()) {
      fail(KILN_INVALID_ARGUMENT, "the tensors are on cuda:{}, but the stream belongs to another GPU",
           gpu_.ordinal);
    }
    return submit(cubin_->in_current_context(), needs_whole_device, geometry, arguments, stream);
  }

  [[gnu::always_inline]] const Partition* submit(const Cubin::InContext& loaded, bool needs_whole_device,
                                                 const Geometry<std::uint32_t>& geometry,
                                                 void* const* arguments, Stream stream) const {
    if (!loaded.has_whole_device && needs_whole_device) [[unlikely]]
      return &loaded.partition;
    const auto& [x, y, z] = geometry.cluster;
    std::array<LaunchAttribute, 3> attributes;
    LaunchConfig config{geometry.grid, geometry.block, geometry.shared, stream, attributes.data(), 0};
    if ((x | y | z) > 1) attributes[config.attribute_count++] = {kLaunchClusterDimension, {x, y, z}};
    if (geometry.cooperative) attributes[config.attribute_count++] = {kLaunchCooperative, {1}};
    if (geometry.overlaps && driver_.version >= kFirstToCaptureOverlap)
      attributes[config.attribute_count++] = {kLaunchMayOverlap, {1}};
    const Result result =
        driver_.launch(&config, loaded.functions[entry_], const_cast<void**>(arguments), nullptr);
    if (result != kSuccess) [[unlikely]]
      fail_launch(result, loaded, geometry);
    return nullptr;
  }

  [[noreturn]] void fail_launch(Result result, const Cubin::InContext& loaded,
                                const Geometry<std::uint32_t>& geometry) const {
    const std::string& name = cubin_->name(entry_);
    if (const auto& [x, y, z] = geometry.cluster;
        std::cmp_greater(x * y * z, loaded.partition.largest_cluster)) {
      fail(KILN_INVALID_ARGUMENT,
           "{} would have clusters of {} blocks, and the stream's context can run {}; bound them by "
           "device.largest_cluster",
           name, x * y * z, loaded.partition.largest_cluster);
    }
    if (result == kErrorInvalidValue) {
      if (const auto [fixed, limit] = cubin_->shared_memory(loaded.functions[entry_]);
          std::cmp_greater(geometry.shared, limit - fixed))
        fail_shared_memory(name, geometry.shared, fixed, limit);
    }
    driver_.raise(
        result,
        fmt::format("launch {} with grid {}, block {}, cluster {} and {} bytes of dynamic shared memory",
                    name, geometry.grid, geometry.block, geometry.cluster, geometry.shared));
  }

  const Driver& driver_;
  std::shared_ptr<Cubin> cubin_;
  std::size_t entry_;
  const Gpu& gpu_;
};

}  // namespace

Kernels load_kernels(const Gpu& gpu, Partition whole, const Binary& binary,
                     const std::vector<EntryPoint>& entries) {
  const auto cubin = std::make_shared<Cubin>(gpu, whole, binary, entries);
  const ContextScope scope(gpu);
  cubin->in_current_context();
  Kernels kernels;
  for (std::size_t i = 0; i < entries.size(); ++i)
    kernels.push_back(std::make_unique<CudaKernel>(gpu, cubin, i));
  return kernels;
}

}  // namespace kiln::core::cuda
