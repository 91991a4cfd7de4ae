#pragma once

#include "runtime/measure/owned_call.hpp"
#include "runtime/measure/random_inputs.hpp"

namespace kiln::core {

// Times work that goes round some copies of its memory. On a GPU it is replayed from a graph, so the host's
// share is left out.
class Timer {
 public:
  using Call = std::function<void(std::size_t copy, Stream)>;

  Timer(Device& device, std::size_t copies, Call call);

  // For one call: from one replay, and the median over enough for a benchmark.
  double seconds() const { return recording_->replay() / static_cast<double>(launches_); }
  double median_seconds() const;

 private:
  bool on_cpu_;
  std::size_t launches_ = 1;
  std::unique_ptr<Call> call_;  // it may own memory that the graph uses
  std::unique_ptr<Recording> recording_;
};

// Copies of a call's tensors, several times an L2 cache in all, so that a kernel which takes them in turn
// reads from memory. It must outlive its timers.
class Rotation {
 public:
  Rotation(const PackedCall& call, Device& device, RandomInputs& inputs);

  const std::deque<OwnedCall>& copies() const { return copies_; }
  Timer timer_for(Operator& op) const;
  Timer timer_for(std::function<void(Operator::Args, Stream)> call) const;

 private:
  Device& device_;
  std::deque<OwnedCall> copies_;
};

inline bool is_cpu(const Device& device) { return device.facts().target.backend == Backend::kCpu; }

}  // namespace kiln::core
