// Formulas that are evaluated for thousands of combinations of a few slots. A term is computed again only
// when a slot that it may read has changed.
#pragma once

#include <unordered_map>
#include <vector>

#include "runtime/module/expression.hpp"

namespace kiln::core {

class IncrementalFormulas {
 public:
  // It saves most where the slots that change least often come first.
  explicit IncrementalFormulas(std::vector<Slot> varied) : varied_(std::move(varied)) {}

  // Returns its number. The formula must outlive this.
  std::size_t add(const Formula& formula);

  // The values for one thread.
  class Values {
   public:
    Values(const IncrementalFormulas& formulas, const Frame& frame);

    // `which` counts among the varied slots.
    void set(std::size_t which, std::int64_t value);

    // As `evaluate` would give, or throw.
    std::int64_t of(std::size_t formula);

   private:
    bool compute(std::uint32_t term);

    struct Known {
      std::int64_t value = 0;
      std::uint64_t version = 0;
    };

    const IncrementalFormulas& formulas_;
    Frame frame_;
    std::vector<Known> known_;             // for each term
    std::vector<std::uint64_t> versions_;  // for each depth
  };

 private:
  struct Term {
    Opcode opcode = Opcode::kConstant;
    std::size_t depth = 0;  // It reads no varied slot but the first so many.
    std::int64_t value = 0;
    std::array<std::uint32_t, 3> operands{};
  };

  std::uint32_t term_for(const Expr& expr);

  std::vector<Slot> varied_;
  std::vector<Term> terms_{Term()};  // The first stands for a missing operand.
  std::unordered_map<const ExprNode*, std::uint32_t> shared_;
  std::vector<std::pair<const Formula*, std::uint32_t>> roots_;
};

}  // namespace kiln::core
