#include "runtime/device/cuda/cuda_kernel.hpp"

#include <fmt/ranges.h>

#include <atomic>

#include "runtime/base/error.hpp"

namespace kiln::core::cuda {
namespace {

// Loading may allocate, which a capture under way on any thread would otherwise forbid.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Driver& driver) : driver_(driver) { driver_.exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { driver_.exchange_capture_mode(&mode_); }

 private:
  const Driver& driver_;
  int mode_ = kCaptureRelaxed;
};

class CudaKernel final : public Kernel {
 public:
  CudaKernel(const Gpu& gpu, Library library, const EntryPoint& entry) : gpu_(gpu), driver_(gpu.driver), name_(entry.name) {
    const Result found = driver_.find_kernel(&handle_, library, name_.c_str());
    if (found == kErrorNotFound) {
      fail(KILN_COMPILE_FAILED, "the binary has no kernel '{}'; declare it extern \"C\" __global__", name_);
    }
    driver_.check(found, "find a kernel");
    // Attributes are set once, to their limits, because setting them for each launch would race.
    if (entry.uses_dynamic_shared) {
      int limit = 0;
      driver_.check(driver_.device_attribute(&limit, kDeviceSharedOptIn, gpu.ordinal), "read a device's attribute");
      driver_.check(driver_.kernel_attribute(&static_shared_, kFunctionStaticShared, handle_, gpu.ordinal),
                    "read a kernel's attribute");
      most_dynamic_shared_ = limit - static_shared_;
      set(kFunctionMaxDynamicShared, most_dynamic_shared_);
    }
    if (entry.uses_clusters) set(kFunctionAllowLargeClusters, 1);
    // Loading is lazy. This finishes it, so that a prepared kernel's first launch does not.
    if (Function function = nullptr; gpu.is_current()) {
      driver_.check(driver_.kernel_function(&function, handle_), "load a kernel");
    }
  }

  void launch(const Geometry<std::uint32_t>& geometry, void** arguments, Stream stream) const override {
    const auto& [x, y, z] = geometry.cluster;
    LaunchAttribute cluster{kLaunchClusterDimension, {x, y, z}};
    const LaunchConfig config{geometry.grid, geometry.block, geometry.shared, stream, &cluster, (x | y | z) > 1 ? 1U : 0U};
    const auto submit = [&] { return driver_.launch(&config, reinterpret_cast<Function>(handle_), arguments, nullptr); };

    // With one GPU, any context is on the right one, and the launch itself tells whether there is a context.
    Result result = gpu_.alone || is_ready(stream) ? submit() : kErrorInvalidContext;
    if (result == kErrorInvalidContext) [[unlikely]] {
      const ContextScope scope(gpu_);
      result = submit();
    }
    if (result != kSuccess) [[unlikely]] fail_launch(result, geometry);
  }

 private:
  void set(int attribute, int value) const {
    driver_.check(driver_.set_kernel_attribute(attribute, value, handle_, gpu_.ordinal), "set a kernel's attribute");
  }

  // Whether a launch on the stream would land on this GPU. Throws if no change of context could make it.
  bool is_ready(Stream stream) const {
    if (reinterpret_cast<Address>(stream) <= kLastDefaultStream) return gpu_.is_current();
    Context context = nullptr;
    driver_.check(driver_.stream_context(stream, &context), "find a stream's context");
    if (context == checked_context_.load(std::memory_order_relaxed)) return true;
    const ContextScope scope(driver_, context);
    if (!gpu_.is_current()) {
      fail(KILN_INVALID_ARGUMENT, "the tensors are on cuda:{}, but the stream belongs to another GPU", gpu_.ordinal);
    }
    checked_context_.store(context, std::memory_order_relaxed);
    return true;
  }

  [[noreturn]] void fail_launch(Result result, const Geometry<std::uint32_t>& geometry) const {
    if (std::cmp_greater(geometry.shared, most_dynamic_shared_)) {
      fail(KILN_INVALID_ARGUMENT, "{} asks for {} bytes of dynamic shared memory beside {} static; this GPU allows {} in all",
           name_, geometry.shared, static_shared_, static_shared_ + most_dynamic_shared_);
    }
    driver_.raise(result, fmt::format("launch {} with grid {}, block {}, cluster {} and {} bytes of dynamic shared memory",
                                      name_, geometry.grid, geometry.block, geometry.cluster, geometry.shared));
  }

  const Gpu& gpu_;
  const Driver& driver_;
  KernelHandle handle_ = nullptr;
  mutable std::atomic<Context> checked_context_ = nullptr;
  int static_shared_ = 0;
  int most_dynamic_shared_ = 0;
  std::string name_;
};

}  // namespace

Kernels load_kernels(const Gpu& gpu, const std::string& cubin, const std::vector<EntryPoint>& entries) {
  const Driver& driver = gpu.driver;
  const RelaxedCapture relaxed(driver);
  Library library = nullptr;
  if (const Result result = driver.load_library(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
      result != kSuccess) {
    driver.raise(result, fmt::format("load the binary (it supports CUDA {}; NVRTC must be no newer)", driver.version / 1000));
  }
  try {
    Kernels kernels;
    for (const EntryPoint& entry : entries) kernels.push_back(std::make_unique<CudaKernel>(gpu, library, entry));
    return kernels;
  } catch (const Error&) {
    driver.unload_library(library);
    throw;
  }
}

}  // namespace kiln::core::cuda
