#include "runtime/device/hip/hip_kernel.hpp"

#include <fmt/ranges.h>

#include "runtime/base/error.hpp"
#include "runtime/device/capture.hpp"

namespace kiln::core::hip {
namespace {

class HipKernel final : public Kernel {
 public:
  HipKernel(const Gpu& gpu, Binary binary, Module module, const EntryPoint& entry)
      : gpu_(gpu), name_(entry.name), binary_(std::move(binary)) {
    const Result found = gpu.driver.find_function(&function_, module, name_.c_str());
    if (found == kErrorNotFound) fail_no_entry(entry);
    gpu.driver.check(found, "load a kernel");
    gpu.driver.check(gpu.driver.function_attribute(&static_shared_, kFunctionStaticShared, function_),
                     "read a kernel's attribute");
  }

  [[gnu::hot]] void launch(const Geometry<std::uint32_t>& geometry, void* const* arguments,
                           Stream stream) const override {
    const auto& [grid, block, cluster, shared, overlaps, cooperative] = geometry;
    // HIP holds only the dynamic part against the limit.
    if (std::cmp_greater(shared, gpu_.shared_limit - static_shared_)) [[unlikely]]
      fail_shared_memory(name_, shared, static_shared_, gpu_.shared_limit);
    // The hardware counts a grid in threads, in 32 bits.
    if (std::uint64_t{grid[0]} * block[0] > UINT32_MAX) [[unlikely]] {
      fail(KILN_INVALID_ARGUMENT,
           "{} would have {} blocks of {} threads along x; an AMD GPU allows {} threads in all", name_,
           grid[0], block[0], UINT32_MAX);
    }
    const DeviceScope scope(gpu_);
    const Result result =
        cooperative ? gpu_.driver.launch_cooperative(function_, grid[0], grid[1], grid[2], block[0], block[1],
                                                     block[2], shared, stream, const_cast<void**>(arguments))
                    : gpu_.driver.launch(function_, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                         shared, stream, const_cast<void**>(arguments), nullptr);
    if (result != kSuccess) [[unlikely]]
      fail_launch(result, geometry, stream);
  }

 private:
  [[noreturn]] void fail_launch(Result result, const Geometry<std::uint32_t>& geometry, Stream stream) const {
    int owner = gpu_.ordinal;
    if (!is_default_stream(stream)) gpu_.driver.stream_device(stream, &owner);
    if (owner != gpu_.ordinal)
      fail(KILN_INVALID_ARGUMENT, "the tensors are on hip:{}, but the stream belongs to another GPU",
           gpu_.ordinal);
    gpu_.driver.raise(
        result, fmt::format("launch {} with grid {}, block {} and {} bytes of dynamic shared memory", name_,
                            geometry.grid, geometry.block, geometry.shared));
  }

  const Gpu& gpu_;
  Function function_ = nullptr;
  int static_shared_ = 0;
  std::string name_;
  Binary binary_;  // HIP does not promise to copy it
};

}  // namespace

Kernels load_kernels(const Gpu& gpu, const Binary& binary, const std::vector<EntryPoint>& entries) {
  const DeviceScope scope(gpu);
  const RelaxedCapture relaxed(gpu.driver);
  Module module = nullptr;
  gpu.driver.check(gpu.driver.load_module(&module, binary->data()), "load the binary");
  try {
    Kernels kernels;
    for (const EntryPoint& entry : entries)
      kernels.push_back(std::make_unique<HipKernel>(gpu, binary, module, entry));
    return kernels;
  } catch (const Error&) {
    gpu.driver.unload_module(module);
    throw;
  }
}

}  // namespace kiln::core::hip
