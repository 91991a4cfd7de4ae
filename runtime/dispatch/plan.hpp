#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/device/device.hpp"
#include "runtime/dispatch/launch_plan.hpp"

namespace kiln::core {

// What a caller may fix in place of the config's own choices.
struct Overrides {
  std::string variant;
  std::map<std::string, std::int64_t> params;

  // Throws if the module has no such variant or parameter.
  void check(const Module& module) const;
  auto operator<=>(const Overrides&) const = default;
};

// One variant with everything that is compiled in decided, and what is left to each call flattened.
struct Plan {
  Plan(const Variant& variant, const Target& target, const Frame& known);

  std::atomic<const Kernels*> kernels = nullptr;  // one a launch, once loaded
  Program when;
  Program program;  // computes all that the members below read
  Operand workspace_bytes;
  std::vector<LaunchPlan> launches;

  const Variant& variant;
  std::vector<std::int64_t> compiled_in;  // the frame's named slots
  std::mutex loading;
};

// A module on one target, with one set of types and specialised values: the variants that may run, in order.
class Specialization {
 public:
  // `call` is a frame that bind_call filled.
  Specialization(const Module& module, const Overrides& overrides, const Target& target, int multiprocessors,
                 const Frame& call);

  // The first plan whose `when` holds. Throws, with each variant's reason, if there is none.
  [[gnu::always_inline]] Plan& choose(Frame& frame) {
    for (const auto& plan : plans_) {
      if (plan->when.empty() || plan->when.run(frame) == nullptr) return *plan;
    }
    fail_to_choose();
  }

 private:
  [[noreturn]] void fail_to_choose() const;

  std::vector<std::unique_ptr<Plan>> plans_;
  std::string reasons_;
};

// The frame to render a plan with.
Frame compile_time_frame(const Plan& plan);

}  // namespace kiln::core
