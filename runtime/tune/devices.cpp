#include "runtime/tune/devices.hpp"

#include <future>
#include <list>

namespace kiln::core {
namespace {

constexpr std::size_t kShapesBegun = 6;

}  // namespace

std::deque<KindOfDevice> kinds_among(const std::vector<const DeviceFacts*>& devices) {
  std::deque<KindOfDevice> kinds;
  for (const DeviceFacts* device : devices) {
    const auto known = std::ranges::find_if(kinds, [&](const KindOfDevice& kind) {
      const DeviceFacts& first = *kind.devices.front();
      return first.target.processor == device->target.processor &&
             first.multiprocessors == device->multiprocessors;
    });
    (known != kinds.end() ? *known : kinds.emplace_back()).devices.push_back(device);
  }
  return kinds;
}

void tune_on_all(TuningRun& run, const std::vector<const Shape*>& shapes, std::deque<KindOfDevice>& kinds,
                 double timeout_seconds, bool measure_roofline) {
  const auto work = [&](KindOfDevice& kind, const DeviceFacts& device) {
    EvaluatorProcess evaluator(run.runtime.settings(), device, timeout_seconds);
    std::list<std::pair<std::size_t, PendingTuning>> begun;
    // The last shapes are left to whichever device is free first.
    const auto may_begin = [&] {
      return begun.empty() ||
             (begun.size() < kShapesBegun && kind.next_shape + kind.devices.size() <= shapes.size());
    };
    for (;; begun.pop_front()) {
      for (std::size_t i = 0; may_begin() && (i = kind.next_shape++) < shapes.size();)
        begun.emplace_back(std::piecewise_construct, std::tuple(i),
                           std::forward_as_tuple(run, *shapes[i], device, evaluator));
      if (begun.empty()) break;
      kind.tunings[begun.front().first] = begun.front().second.finish();
    }
    if (measure_roofline && &device == kind.devices.front()) kind.roofline = evaluator.roofline();
  };
  std::vector<std::future<void>> threads;
  for (KindOfDevice& kind : kinds) {
    kind.tunings.resize(shapes.size());
    for (const DeviceFacts* device : kind.devices)
      threads.push_back(std::async(std::launch::async, work, std::ref(kind), std::cref(*device)));
  }
  // What was tuned is saved even if a thread has failed.
  for (const std::future<void>& thread : threads) thread.wait();
  run.results.save();
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace kiln::core
