// Settles what is compiled into a variant: the device's facts, the call's key, and the tuned parameters.
#pragma once

#include <set>

#include "runtime/module/incremental.hpp"
#include "runtime/module/module.hpp"
#include "runtime/module/overrides.hpp"

namespace kiln::core {

// Works out the specialised lets that read the number of multiprocessors, which binding has to leave out.
inline void complete_key(const Module& module, int standard_count, Frame& call) {
  call[kMultiprocessorsSlot] = standard_count;
  module.device_lets.run(call);
}

// What is settled once a call's types and specialised values are, and its device. `multiprocessors` may be 0.
Frame known_for(const Module& module, const Target& target, int multiprocessors, const Frame& call);

// The values that a variant's `cost` chooses among, for the parameters that it reads and that are not given.
// They meet `require` and `preferred`. If none does, a variant that was named takes those that meet
// `require`.
class Candidates {
 public:
  // `known` has the other parameters' values.
  Candidates(const Variant& variant, const Overrides& given, const Target& target, const Frame& known);

  // With no candidate, it puts values that are not legal or not preferred.
  void put_cheapest(const Frame& call, Frame& known) const;

 private:
  const Variant& variant_;
  Frame known_;
  std::vector<Slot> slots_;  // of the open parameters
  IncrementalFormulas cost_;
  std::vector<std::int64_t> values_;  // for each candidate, one for each open parameter
};

// Puts the variant's tuned values in `known`: those that are given, else the cheapest for that call, else the
// defaults. Returns why the variant can never run here, or nothing if it may. Any candidates are left in
// `searched`.
std::string settle_parameters(const Variant& variant, const Overrides& given, const Target& target,
                              const Frame& call, Frame& known, std::optional<Candidates>* searched = nullptr);

// Of a variant that has a `cost`, once its parameters are settled.
std::int64_t cost_of(const Variant& variant, const Target& target, const Frame& call, Frame known);

// Has the program work out the largest parts of a cost that read the call and no parameter, and returns their
// slots. Calls that agree in those have the same costs, so a cost that rounds a size is searched once for all
// that round alike.
std::set<Slot> compute_sizes(const Variant& variant, const Target& target, Frame known, Program& program);

bool is_preferred(const Variant& variant, const Target& target, Frame known);

std::string does_not_hold(const Formula& condition);

}  // namespace kiln::core
