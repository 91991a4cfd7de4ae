#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/module/expression.hpp"

namespace kiln::core {

// A slot or a constant, read without a branch.
struct Operand {
  Slot slot = 0;
  std::int64_t constant = 0;

  std::int64_t read(const Frame& frame) const { return frame[slot] + constant; }
  bool operator==(const Operand&) const = default;
};

// Formulas flattened into straight-line steps over a Frame: the form in which a warm call evaluates them.
class Program {
 public:
  // Intermediate values take the slots from `first_free` up.
  explicit Program(Slot first_free = kFrameSlots) : next_free_(first_free) {}

  // Where the value is once the program has run.
  Operand compute(const Formula& formula);
  Slot compute_in_slot(const Formula& formula);
  void compute_into(const Formula& formula, Slot slot);

  // The program stops here unless the condition holds.
  void require(const Formula& condition);

  bool empty() const { return instructions_.empty(); }

  // Whether any step reads that slot; with `as`, any step of that kind.
  bool reads(Slot slot, std::optional<Opcode> as = std::nullopt) const;

  // The text of the first requirement that does not hold, or null. Throws if arithmetic fails.
  const std::string* run(Frame& frame) const;

 private:
  struct Instruction {
    Opcode opcode;
    std::uint8_t jumps_if;  // the orders of `a` and `b` in which a jump is taken, as bits
    bool may_be_skipped;    // by a jump, so that later steps cannot count on its result
    Slot target;            // of the result, or of the jump
    std::uint16_t formula;
    Operand a;
    Operand b;
  };

  // The places of jumps that have no target yet. One that never gets any stops the program.
  using Jumps = std::vector<std::size_t>;

  // A conditional that has been emitted.
  struct Select {
    Expr expr;
    std::size_t first_step;
    Slot result;
  };

  Operand emit(const Expr& expr);
  Operand emit_select(const Expr& expr);
  // Adds jumps that are taken if the condition has that value.
  void emit_branch(const Expr& condition, bool value, Jumps& jumps);
  void emit_select_branch(const ExprNode& node, bool value, Jumps& jumps);
  std::size_t emit_jump(unsigned orders, Operand a = {}, Operand b = {});
  void land(const Jumps& jumps);
  void append(Opcode opcode, Slot target, Operand a, Operand b = {});
  Slot allocate();

  std::vector<Instruction> instructions_;
  std::vector<Select> selects_;
  std::vector<std::string> formulas_;
  Slot next_free_;
};

}  // namespace kiln::core
