// What the parts of config parsing share. Every error names the JSON pointer of the value at fault.
#pragma once

#include <functional>

#include "runtime/base/json.hpp"
#include "runtime/module/compose.hpp"
#include "runtime/module/expression_parser.hpp"

namespace kiln::core {

class SlotAllocator {
 public:
  explicit SlotAllocator(Slot first) : next_(first) {}

  Slot take(Slot count = 1);
  Slot next() const { return next_; }

 private:
  Slot next_;
};

// Names become C++ identifiers in kernels, so nothing else is let through.
const std::string& checked_name(const Json& blamed, const std::string& name);
const std::string& read_name(const Json& node);

// A file's name, which may be written into a directive.
const std::string& read_path(const Json& node);

std::string read_doc(const Json& object);
bool read_flag(const Json& object, std::string_view key);
double read_double(const Json& node);

// `may_vary` has the kVariesWith... bits that are allowed here.
Formula parse_typed(std::string_view text, const Scope& scope, ValueType type, unsigned may_vary);
Formula read_formula(const Json& node, const Scope& scope, ValueType type, unsigned may_vary);

// "T[M, N + 1]".
struct TensorType {
  explicit TensorType(std::string_view text);

  std::string element;
  std::vector<std::string> extents;
};

// Parses an object's `let`, each name after those it uses, and has `define` put it in the scope.
void read_lets(const Json& object, const Scope& scope, const std::function<void(Definition)>& define);

// The member of an argument that says what it is: `in`, `out`, `inout`, `scalar` or `choice`.
const Json& kind_of(const Json& node);

// All but its slots, and its formulas.
Argument read_argument(const Json& node, const Module& module);

// Fills in all of the module that comes from `types`, `args`, `let`, `specialize` and `require`.
void read_signature(const Json& config, Module& module, Scope& scope);

// A tensor's `random`.
Distribution read_distribution(const Json& node, const Module& module, const Argument& tensor,
                               const Scope& scope);

// A tensor's `contents`.
Contents read_contents(const Json& node, const Module& module, const Argument& tensor, const Scope& scope);

// A region of a variant's workspace.
struct Region {
  std::string name;
  Expr offset;
  Expr type;
  std::vector<Formula> extents;
};

// A step that has `call`. Adds the callee to the module's.
InnerCall read_inner_call(const Json& node, Module& module, const Scope& scope,
                          std::span<const Region> regions, const ModuleFinder& find_module);

// An integer, a condition or a float.
Passed passed_expression(const std::string& text, const Scope& scope);

// A list in `pass`, whose items are the members of a struct.
Passed read_struct(const Json& node, SlotAllocator& slots,
                   const std::function<Passed(const std::string&)>& read_member);

const std::string& read_entry(const Json& node);

// A variant's `include_dirs`, `defines` and flags.
void read_build(const Json& node, const Module& module, Variant& variant);

// Whether a config may give that flag to that back end's compiler.
bool is_flag_of(Backend backend, std::string_view flag);

Variant read_variant(const Json& node, Module& module, const Scope& module_scope,
                     const ModuleFinder& find_module);

}  // namespace kiln::core
