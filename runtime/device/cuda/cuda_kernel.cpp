#include "runtime/device/cuda/cuda_kernel.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <list>

#include "runtime/base/error.hpp"
#include "runtime/device/capture.hpp"

namespace kiln::core::cuda {
namespace {

constexpr unsigned kPortableClusterSize = 8;
constexpr int kFirstToCaptureOverlap = 12030;

// A cubin, loaded into each context that has used it. Contexts are known by id, since their addresses are
// reused.
class Cubin {
 public:
  struct InContext {
    ContextId context;
    std::vector<Function> functions;
    const InContext* next;
  };

  Cubin(const Gpu& gpu, Binary binary, std::vector<EntryPoint> entries)
      : gpu_(gpu), driver_(gpu.driver), binary_(std::move(binary)), entries_(std::move(entries)) {}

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
    newest_ = &loaded_.emplace_back(InContext{context, load(), newest_});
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
    const RelaxedCapture relaxed(driver_);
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

  // Shared memory is allowed once, up to the limit, because allowing each launch its own amount would race.
  Function prepare(Module module, const EntryPoint& entry) const {
    Function function = nullptr;
    const Result found = driver_.find_function(&function, module, entry.name.c_str());
    if (found == kErrorNotFound) fail_no_entry(entry);
    driver_.check(found, "load a kernel");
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
  Binary binary_;
  std::vector<EntryPoint> entries_;
  std::mutex mutex_;
  std::list<InContext> loaded_;
};

class CudaKernel final : public Kernel {
 public:
  CudaKernel(const Gpu& gpu, std::shared_ptr<Cubin> cubin, std::size_t entry)
      : driver_(gpu.driver), cubin_(std::move(cubin)), entry_(entry), gpu_(gpu) {}

  [[gnu::hot]] void launch(const Geometry<std::uint32_t>& geometry, void* const* arguments,
                           Stream stream) const override {
    const bool is_default = is_default_stream(stream);
    Context context = nullptr;
    driver_.check(is_default ? driver_.current_context(&context) : driver_.stream_context(stream, &context),
                  "find the stream's context");
    ContextId id = 0;
    const bool known = context != nullptr && driver_.context_id(context, &id) == kSuccess;
    const Cubin::InContext* loaded = known ? cubin_->find(id) : nullptr;
    if (loaded == nullptr) [[unlikely]]
      return launch_in_new_context(is_default ? nullptr : context, geometry, arguments, stream);
    submit(*loaded, geometry, arguments, stream);
  }

 private:
  // A stream's context is the caller's choice. The current one may just be there for another GPU, or absent.
  [[gnu::noinline]] void launch_in_new_context(Context of_stream, const Geometry<std::uint32_t>& geometry,
                                               void* const* arguments, Stream stream) const {
    const ContextScope scope = of_stream != nullptr ? ContextScope(driver_, of_stream) : ContextScope(gpu_);
    if (!gpu_.is_current()) {
      fail(KILN_INVALID_ARGUMENT, "the tensors are on cuda:{}, but the stream belongs to another GPU",
           gpu_.ordinal);
    }
    submit(cubin_->in_current_context(), geometry, arguments, stream);
  }

  [[gnu::always_inline]] void submit(const Cubin::InContext& loaded, const Geometry<std::uint32_t>& geometry,
                                     void* const* arguments, Stream stream) const {
    const auto& [x, y, z] = geometry.cluster;
    if (x * y * z > kPortableClusterSize) [[unlikely]]
      driver_.set_function_attribute(loaded.functions[entry_], kFunctionAllowLargeClusters, 1);
    std::array<LaunchAttribute, 2> attributes;
    LaunchConfig config{geometry.grid, geometry.block, geometry.shared, stream, attributes.data(), 0};
    if ((x | y | z) > 1) attributes[config.attribute_count++] = {kLaunchClusterDimension, {x, y, z}};
    if (geometry.overlaps && driver_.version >= kFirstToCaptureOverlap)
      attributes[config.attribute_count++] = {kLaunchMayOverlap, {1}};
    const Result result =
        driver_.launch(&config, loaded.functions[entry_], const_cast<void**>(arguments), nullptr);
    if (result != kSuccess) [[unlikely]]
      fail_launch(result, loaded.functions[entry_], geometry);
  }

  [[noreturn]] void fail_launch(Result result, Function function,
                                const Geometry<std::uint32_t>& geometry) const {
    const std::string& name = cubin_->name(entry_);
    if (result == kErrorInvalidValue) {
      if (const auto [fixed, limit] = cubin_->shared_memory(function);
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

Kernels load_kernels(const Gpu& gpu, const Binary& binary, const std::vector<EntryPoint>& entries) {
  const auto cubin = std::make_shared<Cubin>(gpu, binary, entries);
  const ContextScope scope(gpu);
  cubin->in_current_context();
  Kernels kernels;
  for (std::size_t i = 0; i < entries.size(); ++i)
    kernels.push_back(std::make_unique<CudaKernel>(gpu, cubin, i));
  return kernels;
}

}  // namespace kiln::core::cuda
