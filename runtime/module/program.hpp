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
    Slot target;  // of the result, or of the jump
    std::uint16_t formula;
    bool conditional;  // whether a jump may pass over it
    Operand a;
    Operand b;
  };

  Operand emit(const Expr& expr, bool conditional);
  Operand emit_select(const ExprNode& node, bool conditional);
  void emit_requirement(const Expr& condition, bool conditional);
  std::size_t append(Opcode opcode, Slot target, Operand a, Operand b = {}, bool conditional = true);
  Slot allocate();

  std::vector<Instruction> instructions_;
  std::vector<std::string> formulas_;
  Slot next_free_;
};

}  // namespace kiln::core
