#include <fmt/format.h>

#include <random>

#include "runtime/base/error.hpp"
#include "runtime/module/expression_parser.hpp"
#include "runtime/module/incremental.hpp"
#include "runtime/module/program.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

class Expression : public ::testing::Test {
 protected:
  Expression() {
    scope.define("M", make_slot(1, kVariesWithCall));
    scope.define("N", make_slot(2, 0));
    scope.define("T", make_slot(3, 0, ValueType::kDType));
    scope.define_opaque("x", make_slot(4, kVariesWithCall));
  }

  std::int64_t by_tree(const std::string& text) const { return evaluate(parse_formula(text, scope), frame); }

  std::int64_t by_program(const std::string& text) const {
    Frame copy = frame;
    Program program(5);
    const Operand result = program.compute({text, fold(parse_formula(text, scope).expr, frame)});
    program.run(copy);
    return result.read(copy);
  }

  std::int64_t value(const std::string& text) const {
    EXPECT_EQ(by_program(text), by_tree(text)) << text;
    return by_tree(text);
  }

  std::string mistake(const std::string& text) const {
    return error_of([&] { parse_formula(text, scope); });
  }

  Scope scope;
  Frame frame{0, 10, 3, dtype_named("bf16").id(), 0x1040};
};

TEST_F(Expression, HasThePrecedenceAndRoundingOfC) {
  EXPECT_EQ(value("1 + M * N - 4"), 27);
  EXPECT_EQ(value("M - N - 1"), 6);
  EXPECT_EQ(value("-M / N"), -3);
  EXPECT_EQ(value("-M % N"), -1);
  EXPECT_EQ(value("(M + 2) / N"), 4);
  EXPECT_EQ(value("M > N || M < N && false"), 1);
  EXPECT_EQ(value("!(M >= 10) == (N <= 2)"), 1);
  EXPECT_EQ(value("M < 5 ? 1 : M < 15 ? 2 : 3"), 2);
}

TEST_F(Expression, HasItsFunctions) {
  EXPECT_EQ(value("cdiv(M, N)"), 4);
  EXPECT_EQ(value("cdiv(9, N)"), 3);
  EXPECT_EQ(value("cdiv(-M, N)"), -3);
  EXPECT_EQ(value("min(M, N) * max(M, N + 20)"), 69);
  EXPECT_EQ(value("next_pow2(M) + next_pow2(64) + next_pow2(0)"), 81);
  EXPECT_EQ(value("prev_pow2(M) + prev_pow2(64) + prev_pow2(0)"), 73);
  EXPECT_EQ(value("sizeof(T) + sizeof(f64)"), 10);
  EXPECT_EQ(value("T == bf16 && T != f16"), 1);
  EXPECT_EQ(value("has(x) ? alignment(x) : 0"), 64);
}

TEST_F(Expression, ChecksArithmeticOnlyWhereItIsReached) {
  EXPECT_EQ(value("M == 10 ? 7 : 1 / (M - 10)"), 7);
  EXPECT_EQ(value("M == 10 || N / 0 > 1"), 1);
  for (const char* text :
       {"M / (N - 3)", "M % 0", "cdiv(M, 0)", "9223372036854775807 + M", "4611686018427387904 * M",
        "(-9223372036854775807 - 1) / (9 - M)", "next_pow2(4611686018427387904 + M)"}) {
    EXPECT_THAT(error_of([&] { by_tree(text); }), mentions(text, "divides by zero or overflows"));
    EXPECT_THAT(error_of([&] { by_program(text); }), mentions(text, "divides by zero or overflows"));
  }
}

TEST_F(Expression, NamesEachMistake) {
  EXPECT_THAT(mistake("M +"), mentions("expected a number", "column 4"));
  EXPECT_THAT(mistake("M N"), mentions("unexpected 'N'", "column 3"));
  EXPECT_THAT(mistake("min(M)"), mentions("expected ','"));
  EXPECT_THAT(mistake("cdvi(M, 2)"), mentions("did you mean 'cdiv'"));
  EXPECT_THAT(mistake("MM"), mentions("unknown name 'MM'", "did you mean 'M'"));
  EXPECT_THAT(mistake("M + true"), mentions("'+' needs an integer, not a condition"));
  EXPECT_THAT(mistake("M ? 1 : 2"), mentions("'?' needs a condition"));
  EXPECT_THAT(mistake("T == 2"), mentions("needs an element type"));
  EXPECT_THAT(mistake("x + 1"), mentions("'x' cannot be computed with"));
  EXPECT_THAT(mistake("has(M)"), mentions("not a tensor"));
  EXPECT_THAT(mistake("99999999999999999999"), mentions("not a 64-bit integer"));
  EXPECT_THAT(mistake("1.5 % 2"), mentions("'%'"));
  EXPECT_THAT(mistake(std::string(100, '(') + "1" + std::string(100, ')')), mentions("limit of 32 levels"));
  EXPECT_THAT(mistake(std::string(100000, '-')), mentions("limit of 1000 characters"));
}

std::string random_expression(std::mt19937& random, int depth) {
  constexpr std::array kLeaves{"M", "N", "0", "1", "7", "3037000500"};
  if (depth == 0) return kLeaves[random() % kLeaves.size()];
  constexpr std::array kForms{"({0} + {1})",
                              "({0} - {1})",
                              "({0} * {1})",
                              "({0} / {1})",
                              "cdiv({0}, {1})",
                              "min({0}, {1})",
                              "({0} < {1} ? {1} : {2})",
                              "({0} == {1} || {2} > {1} ? {0} : {2})",
                              "next_pow2({0})"};
  std::array<std::string, 3> parts;
  for (std::string& part : parts) part = random_expression(random, static_cast<int>(random() % depth));
  return fmt::format(fmt::runtime(kForms[random() % kForms.size()]), parts[0], parts[1], parts[2]);
}

std::string outcome(const auto& compute) {
  try {
    return std::to_string(compute());
  } catch (const Error& error) {
    return error.what();
  }
}

TEST_F(Expression, FoldingAndFlatteningChangeNoResultAndNoFailure) {
  std::mt19937 random(3);
  for (int i = 0; i < 3000; ++i) {
    const std::string text = random_expression(random, 3);
    ASSERT_EQ(outcome([&] { return by_program(text); }), outcome([&] { return by_tree(text); })) << text;
  }
}

TEST_F(Expression, KeepingTermsBetweenChangesOfSlotsChangesNoResultAndNoFailure) {
  std::mt19937 random(4);
  const std::vector<Slot> varied{2, 1};
  for (int i = 0; i < 300; ++i) {
    std::array<Formula, 2> formulas;
    IncrementalFormulas incremental(varied);
    // Both read one term, as formulas do that use the same `let`.
    Scope both = scope;
    both.define("shared", parse_formula(random_expression(random, 2), scope).expr);
    for (Formula& formula : formulas) {
      formula = parse_formula(random_expression(random, 3) + " + shared", both);
      incremental.add(formula);
    }
    IncrementalFormulas::Values values(incremental, frame);
    for (int change = 0; change < 20; ++change) {
      const std::size_t slot = random() % 2, which = random() % 2;
      values.set(slot, frame[varied[slot]] = static_cast<std::int64_t>(random() % 5) - 1);
      ASSERT_EQ(outcome([&] { return values.of(which); }),
                outcome([&] { return evaluate(formulas[which], frame); }))
          << formulas[which].text;
    }
  }
}

}  // namespace
}  // namespace kiln::core
