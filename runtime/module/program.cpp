#include "runtime/module/program.hpp"

#include "runtime/base/error.hpp"

namespace kiln::core {

Slot Program::allocate() {
  if (next_free_ == kFrameSlots) {
    fail(KILN_INVALID_CONFIG, "the names and expressions pass the limit of {} values in one call",
         kFrameSlots);
  }
  return next_free_++;
}

std::size_t Program::append(Opcode opcode, Slot target, Operand a, Operand b, bool conditional) {
  instructions_.push_back(
      {opcode, target, static_cast<std::uint16_t>(formulas_.size() - 1), conditional, a, b});
  return instructions_.size() - 1;
}

Operand Program::emit(const Expr& expr, bool conditional) {
  if (!expr) return {};
  if (expr->opcode == Opcode::kConstant) return {.constant = expr->value};
  if (expr->opcode == Opcode::kSlot) return {.slot = static_cast<Slot>(expr->value)};
  if (expr->opcode == Opcode::kSelect) return emit_select(*expr, conditional);
  const Operand a = emit(expr->operands[0], conditional);
  const Operand b = emit(expr->operands[1], conditional);
  for (const Instruction& earlier : instructions_) {
    if (!earlier.conditional && earlier.opcode == expr->opcode && earlier.a == a && earlier.b == b) {
      return {.slot = earlier.target};
    }
  }
  const Slot result = allocate();
  append(expr->opcode, result, a, b, conditional);
  return {.slot = result};
}

// Only the chosen side runs, so a condition can guard a division.
Operand Program::emit_select(const ExprNode& node, bool conditional) {
  const Slot result = allocate();
  const std::size_t to_otherwise = append(Opcode::kJumpUnless, 0, emit(node.operands[0], conditional));
  append(Opcode::kCopy, result, emit(node.operands[1], true));
  const std::size_t to_end = append(Opcode::kJumpUnless, 0, Operand{});
  instructions_[to_otherwise].target = static_cast<Slot>(instructions_.size());
  append(Opcode::kCopy, result, emit(node.operands[2], true));
  instructions_[to_end].target = static_cast<Slot>(instructions_.size());
  return {.slot = result};
}

Operand Program::compute(const Formula& formula) {
  if (formula.expr->operands[0]) formulas_.push_back(formula.text);
  return emit(formula.expr, false);
}

Slot Program::compute_in_slot(const Formula& formula) {
  const Operand value = compute(formula);
  if (value.constant == 0) return value.slot;
  const Slot slot = allocate();
  append(Opcode::kCopy, slot, value);
  return slot;
}

void Program::compute_into(const Formula& formula, Slot slot) {
  append(Opcode::kCopy, slot, compute(formula));
}

void Program::require(const Formula& condition) {
  formulas_.push_back(condition.text);
  emit_requirement(condition.expr, false);
}

// The two usual kinds are quicker: a bound takes one step, and one that applies only sometimes is jumped
// over.
void Program::emit_requirement(const Expr& condition, bool conditional) {
  const auto& [a, b, otherwise] = condition->operands;
  if (condition->opcode == Opcode::kSelect && otherwise->opcode == Opcode::kConstant &&
      otherwise->value != 0) {
    const std::size_t to_end = append(Opcode::kJumpUnless, 0, emit(a, conditional));
    emit_requirement(b, true);
    instructions_[to_end].target = static_cast<Slot>(instructions_.size());
    return;
  }
  const bool is_bound = condition->opcode == Opcode::kLessEqual;
  const Operand low = is_bound ? emit(a, conditional) : Operand{.constant = 1};
  append(Opcode::kRequireAtMost, 0, low, emit(is_bound ? b : condition, conditional));
}

bool Program::reads(Slot slot, std::optional<Opcode> as) const {
  return std::ranges::any_of(instructions_, [&](const Instruction& step) {
    return (step.a.slot == slot || step.b.slot == slot) && step.opcode == as.value_or(step.opcode);
  });
}

[[gnu::hot]] const std::string* Program::run(Frame& frame) const {
  const Instruction* const first = instructions_.data();
  const Instruction* const end = first + instructions_.size();
  for (const Instruction* next = first; next != end;) {
    const Instruction& step = *next++;
    const std::int64_t a = step.a.read(frame);
    const std::int64_t b = step.b.read(frame);
    if (step.opcode == Opcode::kRequireAtMost) {
      if (a > b) return &formulas_[step.formula];
    } else if (step.opcode == Opcode::kJumpUnless) {
      if (a == 0) next = first + step.target;
    } else if (!apply(step.opcode, a, b, frame[step.target])) [[unlikely]] {
      fail_arithmetic(formulas_[step.formula]);
    }
  }
  return nullptr;
}

}  // namespace kiln::core
