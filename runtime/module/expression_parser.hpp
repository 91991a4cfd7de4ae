#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/module/expression.hpp"

namespace kiln::core {

class Functions;

// The names an expression may use. Every scope also sees true, false and the element types.
class Scope {
 public:
  explicit Scope(const Scope* outer = nullptr)
      : outer_(outer), functions_(outer != nullptr ? outer->functions_ : nullptr) {}
  explicit Scope(Functions& functions) : functions_(&functions) {}

  Functions* functions() const { return functions_; }

  // These throw if the name is taken. An opaque name, or a float, can be passed to a kernel but not computed
  // with. `pointer` is the slot of a tensor's address, for has() and alignment(); `bits` is for positive().
  void define(const std::string& name, Expr value);
  void define_opaque(const std::string& name, Expr pointer = nullptr);
  void define_float(const std::string& name, Expr bits, Expr pointer = nullptr);

  // Gives a function's parameter the meaning of a tensor or a float in the caller's scope. False for other
  // names.
  bool define_alias(const std::string& name, const Scope& callers, std::string_view other);

  bool has(std::string_view name) const;
  Expr value(std::string_view name) const;
  Expr pointer(std::string_view name) const;
  Expr float_bits(std::string_view name) const;

 private:
  struct Meaning {
    Expr value;
    Expr pointer;
    Expr float_bits{};
  };

  void add(const std::string& name, Meaning meaning);
  const Meaning* find(std::string_view name) const;

  const Scope* outer_ = nullptr;
  Functions* functions_;
  std::map<std::string, Meaning, std::less<>> names_;
};

// Parses and type-checks. Throws, with the column, on a mistake.
Formula parse_formula(std::string_view text, const Scope& scope);

// Throws unless the formula has that type.
void expect_type(const Formula& formula, ValueType type);

bool is_built_in_function(std::string_view name);

// The names that an expression calls, whether or not it is valid.
std::vector<std::string_view> calls_in(std::string_view text);

// The words in an expression, whether or not it is valid.
std::vector<std::string_view> words_in(std::string_view text);

}  // namespace kiln::core
