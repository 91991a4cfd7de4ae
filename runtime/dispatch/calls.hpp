// The calls that a command or a program names: modules' cases and traces, over any ranges of sizes.
#pragma once

#include "runtime/dispatch/runtime.hpp"
#include "runtime/module/sweep.hpp"

namespace kiln::core {

struct CallSet {
  std::vector<std::string> modules{};
  std::vector<std::string> traces{};
  Assignments settings{};
  Overrides overrides{};
  bool generic = false;  // whether they go to the modules' generic forms
};

// Gets a call, and those of its values that came from a range or a list. It throws if the module does not
// take that call.
using CallVisitor = std::function<Selection(Operator& op, const Assignments& call, const Assignments& swept)>;

// The operators of its modules; with neither modules nor traces, those of all.
std::vector<Operator*> operators_of(Runtime& runtime, const CallSet& calls);

// The module's cases, as the settings change them.
void for_each_case(Operator& op, const CallSet& calls, const CallVisitor& visit);

// Each as it was recorded, and widened by the settings that name one of its sizes. Returns how many lines
// were cut short.
std::size_t for_each_traced_call(Runtime& runtime, const CallSet& calls, const CallVisitor& visit);

// Starts loading their kernels onto a device, in the background.
void warm_up(Runtime& runtime, const CallSet& calls, Device& device);

}  // namespace kiln::core
