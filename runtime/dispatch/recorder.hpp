#pragma once

#include <numeric>

#include "runtime/dispatch/hot_table.hpp"
#include "runtime/tables/call_shape.hpp"
#include "runtime/tables/trace.hpp"

namespace kiln::core {

// Passes each of an operator's calls to a trace, the first time that its shape is seen. A repeat takes no
// lock.
class Recorder {
 public:
  Recorder(const Module& module, const Overrides& overrides, TraceWriter& trace)
      : module_(module),
        overrides_(overrides),
        trace_(trace),
        shape_(module),
        slots_(shape_.size()),
        seen_(slots_) {
    std::iota(slots_.begin(), slots_.end(), Slot{0});
  }

  [[gnu::noinline]] void note(const Frame& call) {
    Frame facts;
    for (const Slot fact : slots_) facts[fact] = shape_.value(fact, call);
    if (seen_.find({}, facts) != nullptr) return;
    trace_.append({module_.name, overrides_, shape_.describe(call)});
    seen_.insert({}, facts, std::make_unique<bool>());
  }

 private:
  const Module& module_;
  const Overrides& overrides_;
  TraceWriter& trace_;
  CallShape shape_;
  std::vector<Slot> slots_;
  HotTable<bool> seen_;
};

}  // namespace kiln::core
