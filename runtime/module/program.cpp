#include "runtime/module/program.hpp"

#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

enum Order : std::uint8_t { kBelow = 1, kSame = 2, kAbove = 4, kAnyOrder = 7 };
constexpr Slot kStop = std::numeric_limits<Slot>::max();

// Those in which a comparison holds; none for any other operation.
unsigned orders_for(Opcode opcode) {
  switch (opcode) {
    case Opcode::kEqual: return kSame;
    case Opcode::kNotEqual: return kBelow | kAbove;
    case Opcode::kLess: return kBelow;
    case Opcode::kLessEqual: return kBelow | kSame;
    default: return 0;
  }
}

bool is_constant(const Expr& expr) { return expr->opcode == Opcode::kConstant; }

bool are_alike(const Expr& a, const Expr& b) {
  return a == b || (a && b && a->size == b->size && a->opcode == b->opcode && a->value == b->value &&
                    std::ranges::equal(a->operands, b->operands, are_alike));
}

}  // namespace

Slot Program::allocate() {
  if (next_free_ == kFrameSlots) {
    fail(KILN_INVALID_CONFIG, "the names and expressions pass the limit of {} values in one call",
         kFrameSlots);
  }
  return next_free_++;
}

void Program::append(Opcode opcode, Slot target, Operand a, Operand b) {
  instructions_.push_back({opcode, 0, false, target, static_cast<std::uint16_t>(formulas_.size() - 1), a, b});
}

std::size_t Program::emit_jump(unsigned orders, Operand a, Operand b) {
  append(Opcode::kJump, kStop, a, b);
  instructions_.back().jumps_if = static_cast<std::uint8_t>(orders);
  return instructions_.size() - 1;
}

void Program::land(const Jumps& jumps) {
  if (instructions_.size() >= kStop)
    fail(KILN_INVALID_CONFIG, "the expressions pass the limit of {} steps in one call", kStop);
  for (const std::size_t jump : jumps) instructions_[jump].target = static_cast<Slot>(instructions_.size());
  for (std::size_t i = jumps.empty() ? instructions_.size() : jumps.front() + 1; i < instructions_.size();
       ++i)
    instructions_[i].may_be_skipped = true;
}

Operand Program::emit(const Expr& expr) {
  if (!expr) return {};
  if (is_constant(expr)) return {.constant = expr->value};
  if (expr->opcode == Opcode::kSlot) return {.slot = static_cast<Slot>(expr->value)};
  if (expr->opcode == Opcode::kSelect) return emit_select(expr);
  const Operand a = emit(expr->operands[0]);
  const Operand b = emit(expr->operands[1]);
  for (const Instruction& earlier : instructions_) {
    if (!earlier.may_be_skipped && earlier.opcode == expr->opcode && earlier.a == a && earlier.b == b) {
      return {.slot = earlier.target};
    }
  }
  const Slot result = allocate();
  append(expr->opcode, result, a, b);
  return {.slot = result};
}

// Only the chosen side runs, so a condition can guard a division.
Operand Program::emit_select(const Expr& expr) {
  for (const Select& earlier : selects_) {
    if (!instructions_[earlier.first_step].may_be_skipped && are_alike(earlier.expr, expr))
      return {.slot = earlier.result};
  }
  const ExprNode& node = *expr;
  const std::size_t first_step = instructions_.size();
  const Slot result = allocate();
  Jumps to_otherwise;
  emit_branch(node.operands[0], false, to_otherwise);
  append(Opcode::kCopy, result, emit(node.operands[1]));
  const Jumps to_end{emit_jump(kAnyOrder)};
  land(to_otherwise);
  append(Opcode::kCopy, result, emit(node.operands[2]));
  land(to_end);
  selects_.push_back({expr, first_step, result});
  return {.slot = result};
}

// No condition's value is ever stored, so a chain of && and || takes one step for each comparison.
void Program::emit_branch(const Expr& condition, bool value, Jumps& jumps) {
  const Expr& a = condition->operands[0];
  const Expr& b = condition->operands[1];
  const unsigned orders = orders_for(condition->opcode);
  if (is_constant(condition)) {
    if ((condition->value != 0) == value) jumps.push_back(emit_jump(kAnyOrder));
  } else if (condition->opcode == Opcode::kSelect) {
    emit_select_branch(*condition, value, jumps);
  } else if (orders == kSame && is_constant(a) && b->type == ValueType::kBoolean) {
    emit_branch(b, (a->value != 0) == value, jumps);  // a negation is a comparison with 0
  } else if (orders != 0) {
    const Operand left = emit(a);
    jumps.push_back(emit_jump(value ? orders : kAnyOrder ^ orders, left, emit(b)));
  } else {
    jumps.push_back(emit_jump(value ? kAnyOrder ^ kSame : kSame, emit(condition)));
  }
}

void Program::emit_select_branch(const ExprNode& node, bool value, Jumps& jumps) {
  const auto& [test, then, otherwise] = node.operands;
  Jumps to_end;
  if (is_constant(then) || is_constant(otherwise)) {
    const bool settles = is_constant(then);  // the test's value that leads to the constant
    const bool constant = (settles ? then : otherwise)->value != 0;
    emit_branch(test, settles, constant == value ? jumps : to_end);
    emit_branch(settles ? otherwise : then, value, jumps);
  } else {
    Jumps to_otherwise;
    emit_branch(test, false, to_otherwise);
    emit_branch(then, value, jumps);
    to_end.push_back(emit_jump(kAnyOrder));
    land(to_otherwise);
    emit_branch(otherwise, value, jumps);
  }
  land(to_end);
}

Operand Program::compute(const Formula& formula) {
  if (formula.expr->operands[0]) formulas_.push_back(formula.text);
  return emit(formula.expr);
}

Slot Program::compute_in_slot(const Formula& formula) {
  const Operand value = compute(formula);
  if (value.constant == 0) return value.slot;
  const Slot slot = allocate();
  append(Opcode::kCopy, slot, value);
  return slot;
}

void Program::compute_into(const Formula& formula, Slot slot) {
  if (formula.expr->opcode == Opcode::kSelect && formula.expr->type == ValueType::kBoolean) {
    formulas_.push_back(formula.text);
    append(Opcode::kCopy, slot, {});
    Jumps to_end;
    emit_branch(formula.expr, false, to_end);
    append(Opcode::kCopy, slot, {.constant = 1});
    return land(to_end);
  }
  const std::size_t earlier = instructions_.size();
  const Operand value = compute(formula);
  // The step that makes the value can put it there itself.
  if (instructions_.size() > earlier && formula.expr->opcode != Opcode::kSelect &&
      instructions_.back().target == value.slot) {
    instructions_.back().target = slot;
  } else {
    append(Opcode::kCopy, slot, value);
  }
}

void Program::require(const Formula& condition) {
  formulas_.push_back(condition.text);
  Jumps to_stop;
  emit_branch(condition.expr, false, to_stop);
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
    if (step.opcode == Opcode::kJump) {
      if ((step.jumps_if >> (unsigned{a >= b} + unsigned{a > b}) & 1) == 0)
        continue;  // the bit of their Order
      if (step.target == kStop) return &formulas_[step.formula];
      next = first + step.target;
    } else if (!apply(step.opcode, a, b, frame[step.target])) [[unlikely]] {
      fail_arithmetic(formulas_[step.formula]);
    }
  }
  return nullptr;
}

}  // namespace kiln::core
