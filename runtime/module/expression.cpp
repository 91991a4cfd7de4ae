#include "runtime/module/expression.hpp"

#include <cmath>
#include <utility>

#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

// Bounds recursion, and the growth of names defined in terms of each other.
constexpr std::size_t kMaxNodes = 2000;

bool try_evaluate(const ExprNode& node, const Frame& frame, std::int64_t& result) {
  if (node.opcode == Opcode::kConstant || node.opcode == Opcode::kSlot) {
    result = node.opcode == Opcode::kSlot ? frame[static_cast<Slot>(node.value)] : node.value;
    return true;
  }
  std::int64_t a = 0;
  std::int64_t b = 0;
  if (!try_evaluate(*node.operands[0], frame, a)) return false;
  if (node.opcode == Opcode::kSelect) return try_evaluate(*node.operands[a != 0 ? 1 : 2], frame, result);
  return (!node.operands[1] || try_evaluate(*node.operands[1], frame, b)) && apply(node.opcode, a, b, result);
}

}  // namespace

bool apply_rare(Opcode opcode, std::int64_t a, std::int64_t b, std::int64_t& result) {
  const auto x = std::bit_cast<double>(a), y = std::bit_cast<double>(b);
  const auto give = [&](double real) { return result = std::bit_cast<std::int64_t>(real), true; };
  switch (opcode) {
    case Opcode::kRealAdd: return give(x + y);
    case Opcode::kRealSubtract: return give(x - y);
    case Opcode::kRealMultiply: return give(x * y);
    case Opcode::kRealDivide: return give(x / y);
    case Opcode::kSqrt: return give(std::sqrt(x));
    case Opcode::kLog2: return give(std::log2(x));
    case Opcode::kFromInteger: return give(static_cast<double>(a));
    case Opcode::kFromFloat: return give(std::bit_cast<float>(static_cast<std::uint32_t>(a)));
    case Opcode::kToFloat: result = std::bit_cast<std::uint32_t>(static_cast<float>(x)); break;
    case Opcode::kLowBits: result = a & static_cast<std::int64_t>(~std::uint64_t{0} >> (64 - b)); break;
    case Opcode::kShiftLeft: result = a << b; break;
    case Opcode::kOr: result = a | b; break;
    default: result = a;
  }
  return opcode != Opcode::kToInt || std::in_range<std::int32_t>(a);
}

Expr make_constant(std::int64_t value, ValueType type) {
  return std::make_shared<ExprNode>(ExprNode{.type = type, .value = value});
}

Expr make_slot(Slot slot, unsigned varies, ValueType type) {
  return std::make_shared<ExprNode>(
      ExprNode{.opcode = Opcode::kSlot, .type = type, .varies = varies, .value = slot});
}

Expr make_operation(Opcode opcode, ValueType type, Expr a, Expr b, Expr c) {
  ExprNode node{.opcode = opcode, .type = type, .operands = {std::move(a), std::move(b), std::move(c)}};
  for (const Expr& operand : node.operands) {
    if (!operand) continue;
    node.varies |= operand->varies;
    node.size += operand->size;
  }
  if (node.size > kMaxNodes) {
    fail(KILN_INVALID_CONFIG, "with its names written out, the expression passes the limit of {} terms",
         kMaxNodes);
  }
  return std::make_shared<ExprNode>(std::move(node));
}

bool reads(const Expr& expr, Slot slot, std::optional<Opcode> as) {
  if (!expr) return false;
  const auto is_it = [&](const Expr& each) {
    return each && each->opcode == Opcode::kSlot && std::cmp_equal(each->value, slot);
  };
  if (!as ? is_it(expr) : expr->opcode == *as && std::ranges::any_of(expr->operands, is_it)) return true;
  return std::ranges::any_of(expr->operands, [&](const Expr& operand) { return reads(operand, slot, as); });
}

void fail_arithmetic(const std::string& text) {
  fail(KILN_INVALID_ARGUMENT, "`{}` divides by zero or overflows {}", text,
       text.find("int(") != std::string::npos ? "an int or 64 bits" : "64 bits");
}

std::int64_t evaluate(const Formula& formula, const Frame& frame) {
  std::int64_t result = 0;
  if (!try_evaluate(*formula.expr, frame, result)) fail_arithmetic(formula.text);
  return result;
}

Expr fold(const Expr& expr, const Frame& frame, unsigned open) {
  if (!expr || expr->opcode == Opcode::kConstant) return expr;
  if (std::int64_t value = 0; (expr->varies & open) == 0 && try_evaluate(*expr, frame, value)) {
    return make_constant(value, expr->type);
  }
  if (expr->opcode == Opcode::kSlot) return expr;
  const auto folded = [&](std::size_t operand) { return fold(expr->operands[operand], frame, open); };
  Expr first = folded(0);
  if (expr->opcode == Opcode::kSelect && first->opcode == Opcode::kConstant)
    return folded(first->value != 0 ? 1 : 2);
  return make_operation(expr->opcode, expr->type, std::move(first), folded(1), folded(2));
}

}  // namespace kiln::core
