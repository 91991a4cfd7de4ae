#pragma once

#include "runtime/tables/call_shape.hpp"
#include "runtime/tables/tuned_csv.hpp"

namespace kiln::core {

// The calls that a row is for, in its module's terms.
struct TunedShape {
  // A scalar's value, or whether an optional tensor is given.
  struct Condition {
    bool holds(const Frame& call) const { return (is_presence ? call[slot] != 0 : call[slot]) == value; }

    Slot slot;
    bool is_presence;
    std::int64_t value;
  };

  bool conditions_hold(const Frame& frame) const {
    for (const Condition& condition : conditions) {
      if (!condition.holds(frame)) return false;
    }
    return true;
  }

  Assignments call;
  std::vector<std::int64_t> key;         // the module's key slots
  std::vector<std::int64_t> dimensions;  // its row slots
  std::vector<Condition> conditions;     // what else the row states that could decide between kernels
};

// A row that applies.
struct TunedChoice : TunedShape {
  const TunedRow* row;
};

// Puts rows in one module's terms.
class RowReader {
 public:
  explicit RowReader(const Module& module)
      : module_(module), facts_(module, CallShape::Detail::kWithoutLayout) {}

  // What a row may state.
  const CallShape& facts() const { return facts_; }

  // Throws, saying why, if the module takes no such call. Leaves that call in `frame`.
  TunedShape shape_of(const TunedRow& row, Frame& frame) const;

  // Throws, saying why, if the module has moved on since the row was made.
  TunedChoice choice_from(const TunedRow& row, const Target& target) const;

  // A message on the columns of those rows that mean nothing to the module, and one if any leaves out its
  // first type. The others follow from that one, or are rarely anything but their defaults.
  std::vector<std::string> notes_on(const std::vector<const TunedRow*>& rows) const;

 private:
  const Module& module_;
  CallShape facts_;
};

}  // namespace kiln::core
