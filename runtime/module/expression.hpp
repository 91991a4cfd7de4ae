// The expression language's typed trees. Values are 64-bit integers, and arithmetic is checked.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "runtime/base/dtype.hpp"

namespace kiln::core {

// Everything known about one call, a word a slot: pointers, dimensions, scalars and intermediate values.
// Expressions read it, and a kernel's parameters point into it. Slot 0 always holds 0.
using Slot = std::uint16_t;
constexpr Slot kFrameSlots = 512;
using Frame = std::array<std::int64_t, kFrameSlots>;

enum class ValueType : std::uint8_t {
  kInteger,
  kBoolean,
  kDType,
  kReal
};  // A real has the bits of a double.

// clang-format off
enum class Opcode : std::uint8_t {
  kConstant, kSlot, kSelect,
  kAdd, kSubtract, kMultiply, kDivide, kRemainder, kCeilDivide, kMin, kMax,
  kEqual, kNotEqual, kLess, kLessEqual,
  kNextPow2, kPrevPow2, kSizeOf, kBitsOf, kAlignment,
  // These are for what is passed to a kernel.
  kRealAdd, kRealSubtract, kRealMultiply, kRealDivide, kSqrt, kLog2, kFromInteger, kFromFloat, kToFloat, kToDouble, kToInt, kLowBits, kShiftLeft, kOr,
  // Only in a Program.
  kCopy, kJump,
};
// clang-format on

// What a value varies with, as bits. A value with neither is known at compile time.
constexpr unsigned kVariesWithCall = 1;
constexpr unsigned kVariesWithDevice = 2;

struct ExprNode;
using Expr = std::shared_ptr<const ExprNode>;

struct ExprNode {
  Opcode opcode = Opcode::kConstant;
  ValueType type = ValueType::kInteger;
  unsigned varies = 0;
  std::size_t size = 1;    // nodes, with shared ones counted each time
  std::int64_t value = 0;  // the constant, or the slot
  std::array<Expr, 3> operands{};
};

// An expression with the text it was written as, for messages.
struct Formula {
  std::string text;
  Expr expr;
};

Expr make_constant(std::int64_t value, ValueType type = ValueType::kInteger);
Expr make_slot(Slot slot, unsigned varies, ValueType type = ValueType::kInteger);
Expr make_operation(Opcode opcode, ValueType type, Expr a, Expr b = nullptr, Expr c = nullptr);

// Throws on overflow or division by zero.
std::int64_t evaluate(const Formula& formula, const Frame& frame);

// Replaces whatever varies with none of `open` by its value in `frame`. What would fail is left to fail
// later.
Expr fold(const Expr& expr, const Frame& frame, unsigned open = kVariesWithCall);
inline Formula fold(const Formula& formula, const Frame& frame, unsigned open = kVariesWithCall) {
  return {formula.text, fold(formula.expr, frame, open)};
}

// Whether it reads that slot; with `as`, as an operand of that operation.
bool reads(const Expr& expr, Slot slot, std::optional<Opcode> as = std::nullopt);

[[noreturn]] void fail_arithmetic(const std::string& text);

// In bytes, up to 256.
constexpr std::int64_t alignment_of(std::int64_t address) {
  return std::int64_t{1} << std::countr_zero(static_cast<std::uint64_t>(address | 256));
}

// As `apply`, for the opcodes from kRealAdd to kOr.
bool apply_rare(Opcode opcode, std::int64_t a, std::int64_t b, std::int64_t& result);

// One arithmetic step. False on overflow or division by zero.
[[gnu::always_inline]] inline bool apply(Opcode opcode, std::int64_t a, std::int64_t b,
                                         std::int64_t& result) {
  const auto give = [&](auto value) {
    result = static_cast<std::int64_t>(value);
    return true;
  };
  const auto divisible = [&] { return b != 0 && (b != -1 || a != std::numeric_limits<std::int64_t>::min()); };
  const auto at_least_one = [&] { return static_cast<std::uint64_t>(std::max<std::int64_t>(a, 1)); };
  switch (opcode) {
    case Opcode::kAdd: return !__builtin_add_overflow(a, b, &result);
    case Opcode::kSubtract: return !__builtin_sub_overflow(a, b, &result);
    case Opcode::kMultiply: return !__builtin_mul_overflow(a, b, &result);
    case Opcode::kDivide: return divisible() && give(a / b);
    case Opcode::kRemainder: return divisible() && give(a % b);
    case Opcode::kCeilDivide:
      return divisible() && give((a / b) + (a % b != 0 && (a < 0) == (b < 0) ? 1 : 0));
    case Opcode::kMin: return give(std::min(a, b));
    case Opcode::kMax: return give(std::max(a, b));
    case Opcode::kEqual: return give(a == b);
    case Opcode::kNotEqual: return give(a != b);
    case Opcode::kLess: return give(a < b);
    case Opcode::kLessEqual: return give(a <= b);
    case Opcode::kNextPow2: return a <= std::int64_t{1} << 62 && give(std::bit_ceil(at_least_one()));
    case Opcode::kPrevPow2: return give(std::bit_floor(at_least_one()));
    case Opcode::kSizeOf: return give(bytes_of(1, DType::with_id(a)));
    case Opcode::kBitsOf: return give(DType::with_id(a).bits);
    case Opcode::kAlignment: return give(alignment_of(a));
    case Opcode::kCopy: return give(a);
    default: return apply_rare(opcode, a, b, result);
  }
}

}  // namespace kiln::core
