#include "runtime/module/expression_parser.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/module/functions.hpp"

namespace kiln::core {
namespace {

using enum ValueType;

constexpr std::size_t kMaxLength = 1000;
constexpr int kMaxNesting = 32;

// Those that someone might choose as a name. The compiler reports the rest.
constexpr std::string_view kKeywords =
    " auto break case char class const default do double else enum float for if inline int long new "
    "operator register return short signed size_t static switch template this union unsigned using void "
    "while ";

struct BinaryOperator {
  std::string_view name;
  int precedence;
  Opcode opcode;
  bool swapped = false;
};

constexpr auto kOperators = std::to_array<BinaryOperator>({
    {"||", 1, Opcode::kSelect},
    {"&&", 2, Opcode::kSelect},
    {"==", 3, Opcode::kEqual},
    {"!=", 3, Opcode::kNotEqual},
    {"<", 4, Opcode::kLess},
    {"<=", 4, Opcode::kLessEqual},
    {">", 4, Opcode::kLess, true},
    {">=", 4, Opcode::kLessEqual, true},
    {"+", 5, Opcode::kAdd},
    {"-", 5, Opcode::kSubtract},
    {"*", 6, Opcode::kMultiply},
    {"/", 6, Opcode::kDivide},
    {"%", 6, Opcode::kRemainder},
});

struct Function {
  std::string_view name;
  Opcode opcode;
  int arity;  // 0: takes a tensor's name, or a float's
  ValueType operand_type = kInteger;
};

constexpr auto kFunctions = std::to_array<Function>({
    {"cdiv", Opcode::kCeilDivide, 2},
    {"min", Opcode::kMin, 2},
    {"max", Opcode::kMax, 2},
    {"next_pow2", Opcode::kNextPow2, 1},
    {"prev_pow2", Opcode::kPrevPow2, 1},
    {"sizeof", Opcode::kSizeOf, 1, kDType},
    {"bits", Opcode::kBitsOf, 1, kDType},
    {"alignment", Opcode::kAlignment, 0},
    {"has", Opcode::kNotEqual, 0},
    {"positive", Opcode::kLess, 0},
});

// A config's own function of such a name wins. A double differs from other floats only in how it is passed.
constexpr auto kConversions = std::to_array<Function>({{"sqrt", Opcode::kSqrt, 1},
                                                       {"log2", Opcode::kLog2, 1},
                                                       {"int", Opcode::kToInt, 1},
                                                       {"double", Opcode::kToDouble, 1}});

std::string_view describe(ValueType type) {
  constexpr std::array<std::string_view, 4> kNames{"an integer", "a condition", "an element type", "a float"};
  return kNames[static_cast<std::size_t>(type)];
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word_character(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.';
}

// The token at or after `position`, which moves past it. Empty at the end.
std::string_view next_token(std::string_view text, std::size_t& position) {
  const std::size_t begin = std::min(text.find_first_not_of(" \t\r\n", position), text.size());
  position = begin;
  while (position < text.size() && is_word_character(text[position])) {
    // The sign of an exponent belongs to its number.
    const bool ends_in_e = is_digit(text[begin]) && text[position] == 'e';
    position += ends_in_e && text.substr(position + 1).find_first_of("+-") == 0 ? 2 : 1;
  }
  if (position == begin && begin < text.size()) {
    const std::string_view pair = text.substr(begin, 2);
    position += find_named(kOperators, pair) != nullptr ? pair.size() : 1;
  }
  return text.substr(begin, position - begin);
}

Expr predefined(std::string_view name) {
  if (name == "true" || name == "false") return make_constant(name == "true" ? 1 : 0, kBoolean);
  const auto dtypes = all_dtypes();
  const DType* dtype = find_named(dtypes, name);
  return dtype != nullptr ? make_constant(dtype->id(), kDType) : nullptr;
}

class Parser {
 public:
  Parser(std::string_view text, const Scope& scope) : text_(text), scope_(scope) { advance(); }

  Expr whole() {
    Expr expr = conditional();
    if (!token_.empty()) refuse(fmt::format("unexpected '{}'", token_));
    return expr;
  }

 private:
  [[noreturn]] void refuse(const std::string& problem) const {
    fail(KILN_INVALID_CONFIG, "{}, at column {} of `{}`", problem, position_ - token_.size() + 1, text_);
  }

  std::string_view advance() { return std::exchange(token_, next_token(text_, position_)); }

  bool accept(std::string_view token) {
    if (token_ != token) return false;
    advance();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(fmt::format("expected '{}'", token));
  }

  Expr typed(Expr expr, ValueType type, std::string_view user) const {
    if (expr->type != type)
      refuse(fmt::format("'{}' needs {}, not {}", user, describe(type), describe(expr->type)));
    return expr;
  }

  Expr nested(Expr (Parser::*part)()) {
    if (++nesting_ > kMaxNesting) refuse(fmt::format("nested past the limit of {} levels", kMaxNesting));
    Expr expr = (this->*part)();
    --nesting_;
    return expr;
  }

  Expr conditional() {
    Expr condition = binary(1);
    if (!accept("?")) return condition;
    const Expr yes = nested(&Parser::conditional);
    expect(":");
    Expr no = typed(nested(&Parser::conditional), yes->type, ":");
    return make_operation(Opcode::kSelect, yes->type, typed(condition, kBoolean, "?"), yes, std::move(no));
  }

  Expr binary(int lowest_precedence) {
    Expr left = unary();
    for (const BinaryOperator* op = nullptr;
         (op = find_named(kOperators, token_)) != nullptr && op->precedence >= lowest_precedence;) {
      advance();
      left = combine(*op, left, binary(op->precedence + 1));
    }
    return left;
  }

  Expr combine(const BinaryOperator& op, Expr left, Expr right) const {
    if (op.opcode == Opcode::kSelect) {
      left = typed(left, kBoolean, op.name);
      right = typed(right, kBoolean, op.name);
      return op.name == "||" ? make_operation(op.opcode, kBoolean, left, make_constant(1, kBoolean), right)
                             : make_operation(op.opcode, kBoolean, left, right, make_constant(0, kBoolean));
    }
    if (op.opcode == Opcode::kEqual || op.opcode == Opcode::kNotEqual) {
      return make_operation(op.opcode, kBoolean, left, typed(right, left->type, op.name));
    }
    if ((left->type == kReal || right->type == kReal) && op.opcode >= Opcode::kAdd &&
        op.opcode <= Opcode::kDivide) {
      const int place = static_cast<int>(op.opcode) - static_cast<int>(Opcode::kAdd);
      return make_operation(static_cast<Opcode>(static_cast<int>(Opcode::kRealAdd) + place), kReal,
                            real(left, op.name), real(right, op.name));
    }
    if (op.swapped) std::swap(left, right);
    const bool compares = op.opcode == Opcode::kLess || op.opcode == Opcode::kLessEqual;
    return make_operation(op.opcode, compares ? kBoolean : kInteger, typed(left, kInteger, op.name),
                          typed(right, kInteger, op.name));
  }

  Expr real(const Expr& number, std::string_view user) const {
    return number->type == kReal ? number
                                 : make_operation(Opcode::kFromInteger, kReal, typed(number, kInteger, user));
  }

  Expr unary() {
    if (accept("-")) return combine(*find_named(kOperators, "-"), make_constant(0), nested(&Parser::unary));
    if (accept("!")) {
      return make_operation(Opcode::kEqual, kBoolean, make_constant(0),
                            typed(nested(&Parser::unary), kBoolean, "!"));
    }
    if (accept("(")) {
      Expr inside = nested(&Parser::conditional);
      expect(")");
      return inside;
    }
    if (token_.empty() || !is_word_character(token_.front())) refuse("expected a number, a name or '('");
    if (is_digit(token_.front())) {
      const std::optional<std::int64_t> number = parse_number<std::int64_t>(token_);
      if (const auto value = parse_number<double>(token_);
          value && token_.find_first_of(".e") != std::string_view::npos) {
        advance();
        return make_constant(std::bit_cast<std::int64_t>(*value), kReal);
      }
      if (!number) refuse(fmt::format("'{}' is not a 64-bit integer", token_));
      advance();
      return make_constant(*number);
    }
    const std::string_view name = advance();
    return accept("(") ? call(name) : scope_.value(name);
  }

  Expr call(std::string_view name) {
    const Function* function = find_named(kFunctions, name);
    if (function == nullptr) {
      const bool is_configs = scope_.functions() != nullptr && scope_.functions()->has(name);
      const Function* late = is_configs ? nullptr : find_named(kConversions, name);
      return late != nullptr ? convert(*late) : call_defined(name);
    }
    if (function->opcode == Opcode::kLess) {
      // A float has the sign of its bits, taken as an integer.
      const Expr bits = scope_.float_bits(advance());
      expect(")");
      return make_operation(Opcode::kLess, kBoolean, make_constant(0), bits);
    }
    const auto operand = [&] { return typed(nested(&Parser::conditional), function->operand_type, name); };
    const Expr a = function->arity == 0 ? scope_.pointer(advance()) : operand();
    if (function->arity == 2) expect(",");
    const Expr b = function->arity == 2 ? operand() : make_constant(0);
    expect(")");
    return make_operation(function->opcode, function->opcode == Opcode::kNotEqual ? kBoolean : kInteger, a,
                          b);
  }

  Expr convert(const Function& function) {
    const Expr operand = nested(&Parser::conditional);
    expect(")");
    if (function.opcode == Opcode::kToInt)
      return make_operation(function.opcode, kInteger, typed(operand, kInteger, function.name));
    return make_operation(function.opcode, kReal, real(operand, function.name));
  }

  // A config's function is written out in place, with its parameters standing for the arguments.
  Expr call_defined(std::string_view name) {
    Functions none;
    Functions& functions = scope_.functions() != nullptr ? *scope_.functions() : none;
    const Functions::Definition& function = functions.named(name, names_of(kFunctions));
    const auto expect_mark = [&](std::string_view mark) {
      if (!accept(mark)) refuse(fmt::format("{} takes {} arguments", name, function.parameters.size()));
    };
    Scope inside(functions);
    for (const std::string& parameter : function.parameters) {
      if (&parameter != function.parameters.data()) expect_mark(",");
      if (token_ == ")") expect_mark(",");
      if (inside.define_alias(parameter, scope_, token_)) {
        advance();
      } else {
        inside.define(parameter, nested(&Parser::conditional));
      }
    }
    expect_mark(")");
    return functions.expand(function, inside);
  }

  std::string_view text_;
  const Scope& scope_;
  std::size_t position_ = 0;
  std::string_view token_;
  int nesting_ = 0;
};

}  // namespace

const Scope::Meaning* Scope::find(std::string_view name) const {
  if (const auto found = names_.find(name); found != names_.end()) return &found->second;
  return outer_ != nullptr ? outer_->find(name) : nullptr;
}

bool Scope::has(std::string_view name) const { return find(name) != nullptr || predefined(name); }

void Scope::add(const std::string& name, Meaning meaning) {
  if (has(name)) fail(KILN_INVALID_CONFIG, "the name '{}' is already in use", name);
  names_.emplace(name, std::move(meaning));
}

void Scope::define(const std::string& name, Expr value) {
  if (kKeywords.find(' ' + name + ' ') != std::string_view::npos) {
    fail(KILN_INVALID_CONFIG, "'{}' is a keyword of C++, and so no name for a kernel's constant", name);
  }
  add(name, {std::move(value), nullptr});
}

void Scope::define_opaque(const std::string& name, Expr pointer) { add(name, {nullptr, std::move(pointer)}); }

void Scope::define_float(const std::string& name, Expr bits, Expr pointer) {
  add(name, {nullptr, std::move(pointer), std::move(bits)});
}

bool Scope::define_alias(const std::string& name, const Scope& callers, std::string_view other) {
  const Meaning* meaning = callers.find(other);
  if (meaning == nullptr || meaning->value) return false;
  add(name, *meaning);
  return true;
}

Expr Scope::value(std::string_view name) const {
  if (const Meaning* meaning = find(name)) {
    if (meaning->value) return meaning->value;
    if (meaning->float_bits && !meaning->pointer)
      return meaning->float_bits->type == kReal
                 ? meaning->float_bits
                 : make_operation(Opcode::kFromFloat, kReal, meaning->float_bits);
    fail(KILN_INVALID_CONFIG,
         "'{}' cannot be computed with: expressions take no tensor, u64 or per-row value", name);
  }
  if (Expr value = predefined(name)) return value;
  std::vector<std::string> known;
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    for (const auto& entry : scope->names_) known.push_back(entry.first);
  }
  fail(KILN_INVALID_CONFIG, "unknown name '{}'; {}", name, suggest(name, known));
}

Expr Scope::pointer(std::string_view name) const {
  const Meaning* meaning = find(name);
  if (meaning == nullptr || !meaning->pointer)
    fail(KILN_INVALID_CONFIG, "'{}' is not a tensor argument", name);
  return meaning->pointer;
}

Expr Scope::float_bits(std::string_view name) const {
  const Meaning* meaning = find(name);
  if (meaning == nullptr || !meaning->float_bits)
    fail(KILN_INVALID_CONFIG, "'{}' is not a float scalar", name);
  return meaning->float_bits;
}

Formula parse_formula(std::string_view text, const Scope& scope) {
  if (text.size() > kMaxLength)
    fail(KILN_INVALID_CONFIG, "the expression passes the limit of {} characters", kMaxLength);
  return {std::string(text), Parser(text, scope).whole()};
}

void expect_type(const Formula& formula, ValueType type) {
  if (formula.expr->type == type) return;
  fail(KILN_INVALID_CONFIG, "`{}` is {}, where {} is needed", formula.text, describe(formula.expr->type),
       describe(type));
}

bool is_built_in_function(std::string_view name) { return find_named(kFunctions, name) != nullptr; }

std::vector<std::string_view> calls_in(std::string_view text) {
  text = text.substr(0, kMaxLength);
  std::vector<std::string_view> names;
  std::string_view previous;
  for (std::size_t position = 0; position < text.size();) {
    const std::string_view token = next_token(text, position);
    if (token == "(" && is_identifier(previous)) names.push_back(previous);
    previous = token;
  }
  return names;
}

std::vector<std::string_view> words_in(std::string_view text) {
  text = text.substr(0, kMaxLength);
  std::vector<std::string_view> words;
  for (std::size_t position = 0; position < text.size();) {
    const std::string_view token = next_token(text, position);
    if (!token.empty() && is_word_character(token.front())) words.push_back(token);
  }
  return words;
}

}  // namespace kiln::core
