#pragma once

#include "runtime/module/module.hpp"

namespace kiln::core {

// The facts of a call that can decide which kernel runs, on any target and with any tuned table: its types
// and dimensions, which optional tensors it has, and whichever scalars, strides and alignments are compiled
// in or tested. A seed or a step count is none of them.
class CallShape {
 public:
  // Strides and alignments belong to one program's memory, so a tuned row leaves them out.
  enum class Detail : std::uint8_t { kWithLayout, kWithoutLayout };

  explicit CallShape(const Module& module, Detail detail = Detail::kWithLayout);

  std::size_t size() const { return facts_.size(); }
  const std::string& name(std::size_t fact) const { return facts_[fact].name; }

  // `call` is a frame that bind_call filled. Calls that are alike have the same values.
  std::int64_t value(std::size_t fact, const Frame& call) const;
  Assignments describe(const Frame& call) const;

 private:
  enum class Kind : std::uint8_t { kType, kNumber, kBoolean, kPresence, kRows, kAlignment };

  struct Fact {
    std::string name;
    Slot slot;
    Kind kind;
    const Argument* choice = nullptr;
  };

  std::vector<Fact> facts_;
};

}  // namespace kiln::core
