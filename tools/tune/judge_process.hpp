// A kernel that faults or hangs takes its process's device with it. So the judge runs in a process of its
// own, `kiln judge`, which is replaced when it is lost.
#pragma once

#include "tools/common/process.hpp"
#include "tools/measure/probes.hpp"
#include "tools/tune/trial_json.hpp"

namespace kiln::core {

// The tuner's end. One thread uses it, and the process ends with that thread.
class JudgeProcess {
 public:
  // `timeout_seconds` is for one candidate; with 0 it follows from the time that the reference takes.
  JudgeProcess(const DeviceFacts& device, double timeout_seconds)
      : device_(device), timeout_(timeout_seconds) {}

  // Throws if the shape's tensors cannot be made, or the reference fails on them.
  void open(const Module& module, const std::vector<Assignments>& calls);

  Trial judge(const Overrides& choice, const Entry& kernel, double best_us, bool is_finalist);

  // If one fails there, each is timed on its own to see which.
  std::vector<Trial> race(const std::vector<Overrides>& finalists);
  Ceilings ceilings();

 private:
  class Lost;

  template <class Attempt>
  auto with_a_second_try(const Attempt& attempt);

  void start();
  void prepare();
  TrialJson ask(const TrialJson& question, double seconds, std::string_view attachment = {});

  const DeviceFacts& device_;
  double timeout_;
  double patience_ = 0;  // for one candidate of this shape
  TrialJson opening_;
  FileDescriptor socket_;
  std::unique_ptr<Process> process_;
  std::size_t kernels_loaded_ = 0;
};

// The other end: answers on standard input until that is closed.
void serve_as_judge(Runtime& runtime, Device& device);

}  // namespace kiln::core
