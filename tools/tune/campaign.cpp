#include "tools/tune/campaign.hpp"

#include <future>

namespace kiln::core {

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

void tune_on_all(Campaign& campaign, const std::vector<const Shape*>& shapes, std::deque<KindOfDevice>& kinds,
                 double timeout_seconds, bool measure_ceilings) {
  const auto work = [&](KindOfDevice& kind, const DeviceFacts& device) {
    JudgeProcess judge(device, timeout_seconds);
    for (std::size_t i = kind.next_shape++; i < shapes.size(); i = kind.next_shape++)
      kind.tunings[i] = tune(campaign, *shapes[i], device, judge);
    if (measure_ceilings && &device == kind.devices.front()) kind.ceilings = judge.ceilings();
  };
  std::vector<std::future<void>> threads;
  for (KindOfDevice& kind : kinds) {
    kind.tunings.resize(shapes.size());
    for (const DeviceFacts* device : kind.devices)
      threads.push_back(std::async(std::launch::async, work, std::ref(kind), std::cref(*device)));
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace kiln::core
