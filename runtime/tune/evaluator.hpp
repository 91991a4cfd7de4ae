#pragma once

#include "runtime/tune/checker.hpp"
#include "runtime/tune/trial.hpp"

namespace kiln::core {

// Checks and times candidates for one shape, on a device of this process.
class Evaluator {
 public:
  struct Verdict {
    Trial trial;
    bool may_go_on = true;  // false if the device or its memory can no longer be trusted
  };

  // The calls must all have one shape.
  Evaluator(Runtime& runtime, Device& device, const Probes& probes, RandomInputs& inputs,
            const Module& module, std::vector<Assignments> calls);

  // Their kernels are loaded, and then they are run: only the second step has to be quick.
  void load_references();
  void run_references();

  // One that is clearly slower than `best_us` is timed only once. A finalist is also checked on calls that
  // its row would serve, and that are least like the tuned ones.
  Verdict evaluate(const Overrides& choice, double best_us, bool is_finalist);

  // Their times in microseconds, taken in turns so that a change of clocks or load falls on all alike.
  std::vector<double> race(const std::vector<Overrides>& finalists);

 private:
  struct Setting {
    auto operator<=>(const Setting&) const = default;

    Assignments words;
    bool has_gaps = false;
  };

  struct Check {
    Frame frame;
    Overrides reference;
    Checker checker;
    bool has_learnt = false;
  };

  std::vector<Setting> settings_for(const Overrides& choice, bool is_finalist) const;
  std::optional<Assignments> neighbour(const Assignments& words, const Overrides& choice,
                                       bool is_smallest) const;
  bool is_served(const Frame& call, const Overrides& choice) const;
  Check& check_for(const Setting& setting);
  void learn(const Setting& setting);
  std::vector<Timer> timers_for(const Overrides& choice) const;

  Runtime& runtime_;
  Device& device_;
  const Probes& probes_;
  RandomInputs& inputs_;
  const Module& module_;
  std::vector<Assignments> calls_;
  Frame tuned_;
  std::map<Setting, Check> checks_;
  std::deque<Rotation> rotations_;
};

}  // namespace kiln::core
