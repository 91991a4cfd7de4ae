#pragma once

#include "tools/tune/checker.hpp"
#include "tools/tune/trial.hpp"

namespace kiln::core {

// Checks and times candidates for one shape, on a device of this process.
class Judge {
 public:
  struct Verdict {
    Trial trial;
    bool may_go_on = true;  // false if the device or its memory can no longer be trusted
  };

  // The calls must all have one shape.
  Judge(Runtime& runtime, Device& device, const Probes& probes, const Module& module,
        const std::vector<Assignments>& calls);

  // Their kernels are loaded, and then they are run: only the second step has to be quick.
  void load_references();
  void run_references();

  // One that is clearly slower than `best_us` is timed only once.
  Verdict judge(const Overrides& choice, double best_us);

  // Their times in microseconds, taken in turns so that a change of clocks or load falls on all alike.
  std::vector<double> race(const std::vector<Overrides>& finalists);

 private:
  struct Check {
    Assignments words;
    Frame frame;
    Overrides reference;
    Checker checker;
  };

  void add_check(const Assignments& words, const PackedCall& call, const Probes& probes);
  std::vector<Timer> timers_for(const Overrides& choice) const;

  Runtime& runtime_;
  Device& device_;
  const Module& module_;
  RandomInputs inputs_;
  std::deque<Check> checks_;
  std::deque<Rotation> rotations_;
};

}  // namespace kiln::core
