// A kernel that faults or hangs takes its process's device with it. So the evaluator runs in a process of its
// own, kiln-worker-tune, which is replaced when it is lost.
#pragma once

#include "runtime/base/process.hpp"
#include "runtime/measure/probes.hpp"
#include "runtime/tune/trial_json.hpp"

namespace kiln::core {

// The tuner's end. One thread uses it, and the process ends with that thread.
class EvaluatorProcess {
 public:
  // `timeout_seconds` is for one candidate; with 0 it follows from the time that the reference takes.
  EvaluatorProcess(const Settings& settings, const DeviceFacts& device, double timeout_seconds)
      : settings_(settings), device_(device), timeout_(timeout_seconds) {}

  // Throws if the shape's tensors cannot be made, or the reference fails on them.
  void open(const Module& module, const std::vector<Assignments>& calls);

  Trial evaluate(const Overrides& choice, const Entry& kernel, double best_us, bool is_finalist);

  // If one fails there, each is timed on its own to see which.
  std::vector<Trial> race(const std::vector<Overrides>& finalists);
  Roofline roofline();

 private:
  class Lost;

  template <class Attempt>
  auto with_a_second_try(const Attempt& attempt);

  void start();
  void prepare();
  TrialJson ask(const TrialJson& question, double seconds, std::string_view attachment = {});

  const Settings& settings_;
  const DeviceFacts& device_;
  double timeout_;
  double patience_ = 0;  // for one candidate of this shape
  TrialJson opening_;
  std::unique_ptr<Process> process_;
  std::size_t kernels_loaded_ = 0;
};

// Candidates are timed as they are: no bundle or tuned row may choose for them, and no trace hears of them.
inline kiln_runtime_options options_for_tuning() {
  kiln_runtime_options options{};
  options.bundles = options.tuned = options.record = "";
  options.jit = "on";
  return options;
}

// The other end: answers on standard input until that is closed.
void serve_as_evaluator(Runtime& runtime, Device& device);

}  // namespace kiln::core
