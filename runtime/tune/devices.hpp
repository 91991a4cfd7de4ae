#pragma once

#include "runtime/tune/tuner.hpp"

namespace kiln::core {

// Devices that one tuned row serves alike. They share out the shapes, and one shape stays on one of them, so
// that its times can be compared.
struct KindOfDevice {
  std::vector<const DeviceFacts*> devices{};
  std::vector<Tuning> tunings{};  // one a shape
  Roofline roofline{};
  std::atomic<std::size_t> next_shape = 0;
};

std::deque<KindOfDevice> kinds_among(const std::vector<const DeviceFacts*>& devices);

// Every shape on every kind, with a thread and an evaluator for each device.
void tune_on_all(TuningRun& run, const std::vector<const Shape*>& shapes, std::deque<KindOfDevice>& kinds,
                 double timeout_seconds, bool measure_roofline);

}  // namespace kiln::core
