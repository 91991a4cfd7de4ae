#pragma once

#include <string>
#include <vector>

#include "runtime/module/module.hpp"

namespace kiln::core {

struct Constant {
  std::string name;
  ValueType type;
  std::int64_t value;
  bool is_double = false;

  std::string text() const;  // "f32", "128", "true"
};

// What is compiled into a variant's kernels. `frame` holds the target's facts, the key and the tuned values.
std::vector<Constant> constants_of(const Module& module, const Variant& variant, const Frame& frame);

// A prelude of those constants, the source with its own line numbers, and a check of each entry's parameters.
TranslationUnit render(const Module& module, const Variant& variant, const Target& target, const Frame& frame,
                       Debugging debugging = {});

// The name under which a CPU kernel's library exports an entry.
std::string symbol_on_cpu(const std::string& entry);

// The text before a binary's account of its integer parameters: a letter for each parameter of each step.
constexpr std::string_view kRangesMark = "kiln parameter ranges:";

// Whether its binary has that.
bool reports_ranges(const Variant& variant);

}  // namespace kiln::core
