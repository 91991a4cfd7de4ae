// Graph capture, for any driver that has CUDA's calls for it: HIP mirrors them.
#pragma once

#include <memory>
#include <type_traits>

#include "runtime/base/mutex.hpp"
#include "runtime/device/device.hpp"

namespace kiln::core {

// Both vendors use these values.
constexpr int kCaptureGlobal = 0;
constexpr int kCaptureThreadLocal = 1;
constexpr int kCaptureRelaxed = 2;
constexpr unsigned kStreamNonBlocking = 1;

// The handles up to this one name the current context's or device's default streams.
inline bool is_default_stream(Stream stream) { return reinterpret_cast<std::uintptr_t>(stream) <= 2; }
inline bool is_per_thread(Stream stream) { return reinterpret_cast<std::uintptr_t>(stream) == 2; }

// The legacy default stream cannot be captured, and a stream that the driver refuses will fail its launch
// too.
template <class Driver>
bool is_being_captured(const Driver& driver, Stream stream) {
  int status = 0;
  return (!is_default_stream(stream) || is_per_thread(stream)) &&
         driver.capture_status(stream, &status) == 0 && status != 0;
}

// Loading may allocate, which a capture under way on any thread would otherwise forbid.
template <class Driver>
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

// A graph, timed by events on a stream of its own. A Scope makes a Gpu current, and one is in force when this
// is made.
template <class Gpu, class Scope>
class GraphRecording final : public Recording {
 public:
  GraphRecording(const Gpu& gpu, const std::function<void(Stream)>& enqueue)
      : gpu_(gpu),
        driver_(gpu.driver),
        stream_(create(driver_.destroy_stream, "create a stream",
                       [&](auto* made) { return driver_.create_stream(made, kStreamNonBlocking); })),
        start_(make_event()),
        stop_(make_event()),
        graph_(capture(enqueue)) {}

  // The untimed run keeps the GPU busy while the timed one is submitted, so the events bracket no idle time.
  double replay() override {
    const Scope scope(gpu_);
    submit();
    driver_.check(driver_.synchronize(stream_.get()), "run a graph");
    float milliseconds = 0;
    driver_.check(driver_.elapsed_milliseconds(&milliseconds, start_.get(), stop_.get()), "time a graph");
    return milliseconds / 1e3;
  }

 private:
  using Driver = std::remove_cvref_t<decltype(Gpu::driver)>;
  using Owned = std::unique_ptr<void, int (*)(void*)>;

  template <class Create>
  Owned create(int (*destroy)(void*), std::string_view action, Create make) const {
    void* handle = nullptr;
    driver_.check(make(&handle), action);
    return {handle, destroy};
  }

  // One thread at a time. New streams that start at once may be given the same hardware queue, where graphs
  // that wait for each other never end.
  void submit() const {
    static SlowMutex mutex;
    const std::scoped_lock lock(mutex);
    for (const Owned* event : {&start_, &stop_}) {
      driver_.check(driver_.launch_graph(graph_.get(), stream_.get()), "launch a graph");
      driver_.check(driver_.record_event(event->get(), stream_.get()), "record an event");
    }
  }

  Owned make_event() const {
    return create(driver_.destroy_event, "create an event",
                  [&](auto* made) { return driver_.create_event(made, 0); });
  }

  Owned capture(const std::function<void(Stream)>& enqueue) const {
    // A global capture would forbid other threads to finish theirs.
    driver_.check(driver_.begin_capture(stream_.get(), kCaptureThreadLocal), "begin a capture");
    try {
      enqueue(stream_.get());
    } catch (...) {
      if (void* partial = nullptr; driver_.end_capture(stream_.get(), &partial) == 0)
        driver_.destroy_graph(partial);
      throw;
    }
    const Owned graph = create(driver_.destroy_graph, "end a capture",
                               [&](auto* made) { return driver_.end_capture(stream_.get(), made); });
    return create(driver_.destroy_graph_exec, "instantiate a graph",
                  [&](auto* made) { return driver_.instantiate(made, graph.get(), 0); });
  }

  const Gpu& gpu_;
  const Driver& driver_;
  Owned stream_;
  Owned start_;
  Owned stop_;
  Owned graph_;
};

}  // namespace kiln::core
