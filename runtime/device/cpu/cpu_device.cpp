#include "runtime/device/cpu/cpu_device.hpp"

#include <dlfcn.h>
#include <sys/stat.h>

#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <cstring>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/device/cpu/bounds.hpp"
#include "runtime/device/cpu/cluster_runner.hpp"
#include "runtime/device/cpu/cpu_peer_memory.hpp"
#include "runtime/device/cpu/thread_pool.hpp"

namespace kiln::core {
namespace {

cpu::Dim3 to_dim3(const std::array<std::uint32_t, 3>& extents) {
  return {extents[0], extents[1], extents[2]};
}

cpu::Dim3 clusters_in(const Geometry<std::uint32_t>& geometry) {
  const auto& [x, y, z] = geometry.cluster;
  if (std::uint64_t{x} * y * z > cpu::kMaxClusterSize || geometry.grid[0] % x != 0 ||
      geometry.grid[1] % y != 0 || geometry.grid[2] % z != 0)
    fail(KILN_INVALID_ARGUMENT, "clusters of {} x {} x {} blocks are too large, or do not divide the grid", x,
         y, z);
  return {geometry.grid[0] / x, geometry.grid[1] / y, geometry.grid[2] / z};
}

// One launch: threads take clusters until none are left or one fails.
class GridRun {
 public:
  GridRun(FiberEntry entry, const Geometry<std::uint32_t>& geometry, void* const* arguments,
          unsigned wave_size)
      : entry_(entry),
        wave_size_(wave_size),
        block_{{},
               to_dim3(geometry.block),
               to_dim3(geometry.grid),
               arguments,
               nullptr,
               0,
               nullptr,
               0,
               nullptr,
               nullptr},
        cluster_(to_dim3(geometry.cluster)),
        clusters_(clusters_in(geometry)),
        count_(std::uint64_t{clusters_.x} * clusters_.y * clusters_.z) {
    Bounds::apply_to(block_);
  }

  void run() {
    if (count_ == 1) {
      take_clusters();
    } else {
      ThreadPool::shared().run([this] { take_clusters(); });
    }
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void take_clusters() noexcept {
    // A framework may have told this thread to flush subnormal numbers, which a GPU would not do.
    std::fenv_t callers;
    std::fegetenv(&callers);
    std::fesetenv(FE_DFL_ENV);
    try {
      std::optional<ClusterRunner> runner;
      for (std::uint64_t i = next_++; i < count_ && !failed_; i = next_++) {
        if (!runner) runner.emplace(entry_, block_, cluster_, wave_size_);
        runner->run({static_cast<unsigned>(i % clusters_.x),
                     static_cast<unsigned>(i / clusters_.x % clusters_.y),
                     static_cast<unsigned>(i / clusters_.x / clusters_.y)});
      }
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    std::fesetenv(&callers);
  }

  FiberEntry entry_;
  unsigned wave_size_;
  cpu::Block block_;
  cpu::Dim3 cluster_;
  cpu::Dim3 clusters_;
  std::uint64_t count_;
  std::atomic<std::uint64_t> next_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

class CpuKernel final : public Kernel {
 public:
  CpuKernel(FiberEntry entry, int wave_size) : entry_(entry), wave_size_(static_cast<unsigned>(wave_size)) {}

  void launch(const Geometry<std::uint32_t>& geometry, void* const* arguments,
              Stream /*stream*/) const override {
    if (const auto& [x, y, z] = geometry.grid; geometry.cooperative && (x | y | z) > 1)
      fail(KILN_INVALID_ARGUMENT,
           "the CPU runs blocks one after another, so a cooperative launch can have only one");
    GridRun(entry_, geometry, arguments, wave_size_).run();
  }

 private:
  FiberEntry entry_;
  unsigned wave_size_;
};

class CpuRecording final : public Recording {
 public:
  explicit CpuRecording(std::function<void(Stream)> enqueue) : enqueue_(std::move(enqueue)) {}

  double replay() override {
    const Stopwatch stopwatch;
    enqueue_(nullptr);
    return stopwatch.seconds();
  }

 private:
  std::function<void(Stream)> enqueue_;
};

// From memory, so that exactly the bytes that were checked run, even with no writable folder.
void* open_shared_object(const std::string& binary) {
  FileDescriptor file = memory_file(binary);
  // dlopen takes a name it has seen for the same library, and descriptors are reused. So the inode, which the
  // mapping keeps taken, is spelled into the name in steps that lead nowhere.
  struct stat status{};
  ::fstat(file.get(), &status);
  std::string path;
  for (ino_t bits = status.st_ino; bits != 0; bits >>= 1) path += (bits & 1) != 0 ? "/." : "//";
  // A debugger opens the library again by its name, from a process of its own.
  const bool is_for_a_debugger = binary.find(".debug_line") != std::string::npos;
  const std::string name =
      is_for_a_debugger ? fmt::format("/proc/{}/fd/{}", this_process(), file.release()) : path_of(file);
  void* library = ::dlopen((path + name).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    const std::string_view reason = ::dlerror();
    fail(KILN_DEVICE_ERROR, "cannot load the kernel: {}",
         reason.substr(reason.starts_with(path) ? path.size() : 0));
  }
  return library;
}

class CpuDevice final : public Device {
 public:
  using Device::Device;

  void* allocate(std::size_t bytes) override {
    void* memory = nullptr;
    if (::posix_memalign(&memory, 256, std::max<std::size_t>(bytes, 1)) != 0) {
      fail(KILN_OUT_OF_MEMORY, "cannot allocate {} bytes on the CPU", bytes);
    }
    return memory;
  }

  void release(void* memory) override { std::free(memory); }

  void copy(void* to, const void* from, std::size_t bytes, Stream /*stream*/) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  void synchronize(Stream /*stream*/) override {}
  bool is_idle(Stream /*stream*/) override { return true; }
  void while_current(const std::function<void()>& calls) override { calls(); }
  PeerMemory& peer_memory() override { return peer_memory_; }

  // kernels/lib/cpu/nvidia/tma.cuh reads it as it is.
  void encode_tensor_map(const MappedTensor& tensor, void* map) override {
    static_assert(sizeof(tensor) <= kTensorMapBytes);
    std::memcpy(map, &tensor, sizeof(tensor));
  }

  std::unique_ptr<Recording> record(std::function<void(Stream)> enqueue) override {
    return std::make_unique<CpuRecording>(std::move(enqueue));
  }

 private:
  Kernels load_anew(const Binary& binary, const std::vector<EntryPoint>& entries) override {
    void* library = open_shared_object(*binary);
    Kernels kernels;
    for (const EntryPoint& entry : entries) {
      void* symbol = ::dlsym(library, ("kiln_fiber_" + entry.name).c_str());
      if (symbol == nullptr) fail(KILN_DEVICE_ERROR, "the binary has no kernel '{}'", entry.name);
      kernels.push_back(
          std::make_unique<CpuKernel>(reinterpret_cast<FiberEntry>(symbol), facts().target.wave_size));
    }
    return kernels;
  }

  CpuPeerMemory peer_memory_;
};

Device* make_device(int index) {
  const kiln_device id{KILN_DEVICE_CPU, index};
  const std::string name = describe_device(id);
  return new CpuDevice({id, name, "host CPU", Target::parse(name), static_cast<int>(ThreadPool::width())});
}

}  // namespace

const Discovery& discover_cpu() {
  static const Discovery* const found =
      new Discovery{{make_device(0), make_device(1), make_device(2)}, "kernels run as fibers"};
  return *found;
}

}  // namespace kiln::core
