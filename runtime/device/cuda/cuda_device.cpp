#include "runtime/device/cuda/cuda_device.hpp"

#include <bit>

#include "runtime/base/error.hpp"
#include "runtime/device/cuda/cuda_kernel.hpp"

namespace kiln::core {
namespace {

using namespace cuda;

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Result (*)(Handle)>;

template <class Handle, class Create>
Owned<Handle> create_owned(const Driver& driver, Result (*destroy)(Handle), std::string_view action,
                           Create create) {
  Handle handle = nullptr;
  driver.check(create(&handle), action);
  return {handle, destroy};
}

// A graph, timed by events on a stream of its own.
class CudaRecording final : public Recording {
 public:
  CudaRecording(const Gpu& gpu, const std::function<void(Stream)>& enqueue)
      : gpu_(gpu),
        driver_(gpu.driver),
        stream_(create_owned(
            driver_, driver_.destroy_stream, "create a stream",
            [&](StreamHandle* made) { return driver_.create_stream(made, kStreamNonBlocking); })),
        start_(make_event()),
        stop_(make_event()),
        graph_(capture(enqueue)) {}

  // The untimed run keeps the GPU busy while the timed one is submitted, so the events bracket no idle time.
  double replay() override {
    const ContextScope scope(gpu_);
    driver_.check(driver_.launch_graph(graph_.get(), stream_.get()), "launch a graph");
    driver_.check(driver_.record_event(start_.get(), stream_.get()), "record an event");
    driver_.check(driver_.launch_graph(graph_.get(), stream_.get()), "launch a graph");
    driver_.check(driver_.record_event(stop_.get(), stream_.get()), "record an event");
    driver_.check(driver_.synchronize(stream_.get()), "run a graph");
    float milliseconds = 0;
    driver_.check(driver_.elapsed_milliseconds(&milliseconds, start_.get(), stop_.get()), "time a graph");
    return milliseconds / 1e3;
  }

 private:
  Owned<Event> make_event() const {
    return create_owned(driver_, driver_.destroy_event, "create an event",
                        [&](Event* made) { return driver_.create_event(made, 0); });
  }

  Owned<GraphExec> capture(const std::function<void(Stream)>& enqueue) const {
    const auto end_capture = [&] {
      return create_owned(driver_, driver_.destroy_graph, "end a capture",
                          [&](Graph* made) { return driver_.end_capture(stream_.get(), made); });
    };
    driver_.check(driver_.begin_capture(stream_.get(), kCaptureGlobal), "begin a capture");
    try {
      enqueue(stream_.get());
    } catch (...) {
      end_capture();
      throw;
    }
    const Owned<Graph> graph = end_capture();
    return create_owned(driver_, driver_.destroy_graph_exec, "instantiate a graph",
                        [&](GraphExec* made) { return driver_.instantiate(made, graph.get(), 0); });
  }

  const Gpu& gpu_;
  const Driver& driver_;
  Owned<StreamHandle> stream_;
  Owned<Event> start_;
  Owned<Event> stop_;
  Owned<GraphExec> graph_;
};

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

  std::unique_ptr<Recording> record(std::function<void(Stream)> enqueue) override {
    const ContextScope scope(gpu_);
    return std::make_unique<CudaRecording>(gpu_, enqueue);
  }

 private:
  Kernels load_anew(const Binary& binary, const std::vector<EntryPoint>& entries) override {
    return load_kernels(gpu_, binary, entries);
  }

  const Driver& driver_;
  Gpu gpu_;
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

const Discovery& discover_cuda() {
  static const Discovery* const found = new Discovery(discover());
  return *found;
}

}  // namespace kiln::core
