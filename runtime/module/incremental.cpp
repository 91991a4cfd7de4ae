#include "runtime/module/incremental.hpp"

#include <span>
#include <utility>

namespace kiln::core {

std::size_t IncrementalFormulas::add(const Formula& formula) {
  roots_.emplace_back(&formula, term_for(formula.expr));
  return roots_.size() - 1;
}

std::uint32_t IncrementalFormulas::term_for(const Expr& expr) {
  if (!expr) return 0;
  if (const auto known = shared_.find(expr.get()); known != shared_.end()) return known->second;
  Term term{.opcode = expr->opcode, .value = expr->value};
  if (const auto slot = std::ranges::find(varied_, expr->value);
      expr->opcode == Opcode::kSlot && slot != varied_.end())
    term.depth = slot - varied_.begin() + 1;
  for (std::size_t i = 0; i < term.operands.size(); ++i) {
    term.operands[i] = term_for(expr->operands[i]);
    term.depth = std::max(term.depth, terms_[term.operands[i]].depth);
  }
  const auto number = static_cast<std::uint32_t>(terms_.size());
  terms_.push_back(term);
  if (expr.use_count() > 1) shared_.emplace(expr.get(), number);
  return number;
}

IncrementalFormulas::Values::Values(const IncrementalFormulas& formulas, const Frame& frame)
    : formulas_(formulas),
      frame_(frame),
      known_(formulas.terms_.size()),
      versions_(formulas.varied_.size() + 1, 1) {}

void IncrementalFormulas::Values::set(std::size_t which, std::int64_t value) {
  if (std::exchange(frame_[formulas_.varied_[which]], value) == value) return;
  for (std::uint64_t& version : std::span(versions_).subspan(which + 1)) ++version;
}

std::int64_t IncrementalFormulas::Values::of(std::size_t formula) {
  const auto& [whole, root] = formulas_.roots_[formula];
  if (!compute(root)) fail_arithmetic(whole->text);
  return known_[root].value;
}

// Only the chosen side of a conditional is computed, so a condition can guard a division.
bool IncrementalFormulas::Values::compute(std::uint32_t term) {
  const auto& [opcode, depth, value, operands] = formulas_.terms_[term];
  Known& known = known_[term];
  if (known.version == versions_[depth]) return true;
  if (opcode == Opcode::kConstant || opcode == Opcode::kSlot) {
    known.value = opcode == Opcode::kSlot ? frame_[static_cast<Slot>(value)] : value;
  } else {
    if (!compute(operands[0])) return false;
    const std::int64_t first = known_[operands[0]].value;
    const bool selects = opcode == Opcode::kSelect;
    const std::uint32_t second = operands[selects && first == 0 ? 2 : 1];
    if (!compute(second)) return false;
    if (selects) {
      known.value = known_[second].value;
    } else if (!apply(opcode, first, known_[second].value, known.value)) {
      return false;
    }
  }
  known.version = versions_[depth];
  return true;
}

}  // namespace kiln::core
