// Reads what one of `args` says of itself. What it shares with the others is read_signature.cpp's.
#include <cmath>

#include "runtime/base/text.hpp"
#include "runtime/module/config_reader.hpp"

namespace kiln::core {
namespace {

// In Argument::Kind's order, as far as that goes.
constexpr std::array<std::string_view, 5> kKindKeys{"in", "out", "inout", "scalar", "choice"};

void read_bounds(const Json& node, Argument& argument) {
  const kiln_dtype dtype = argument.dtype->dlpack;
  const int value_bits = dtype.code == KILN_BOOL ? 1 : dtype.bits - (dtype.code == KILN_INT ? 1 : 0);
  argument.highest = (WideInteger{1} << value_bits) - 1;
  argument.lowest = dtype.code == KILN_INT ? -argument.highest - 1 : 0;
  // Frameworks keep 64-bit seeds as signed integers.
  if (argument.per_row && argument.type_name == "u64")
    argument.lowest = std::numeric_limits<std::int64_t>::min();
  argument.allow_nan = read_flag(node, "allow_nan");
  const Json* min = node.find("min");
  const Json* max = node.find("max");
  if (argument.dtype->is_float()) {
    if (min != nullptr) argument.lowest_float = read_double(*min);
    if (max != nullptr) argument.highest_float = read_double(*max);
  } else {
    if (min != nullptr) argument.lowest = std::max<WideInteger>(argument.lowest, min->integer());
    if (max != nullptr) argument.highest = std::min<WideInteger>(argument.highest, max->integer());
  }
}

void accept(Argument& argument, std::initializer_list<std::string_view> types) {
  for (const std::string_view type : types) argument.accepted_types.push_back(dtype_named(type).id());
}

void read_element_type(const std::string& element, const Module& module, Argument& argument) {
  argument.type_name = element;
  if (const TypeVariable* variable = find_named(module.types, element)) {
    argument.type_variable = static_cast<std::size_t>(variable - module.types.data());
    argument.type_slot = variable->slot;
    for (const DType* allowed : variable->allowed) argument.accepted_types.push_back(allowed->id());
  } else if (element == kIndexType) {
    argument.view = View::kIndices;
    argument.dtype = &dtype_named("i32");
    accept(argument, {"i32", "i64"});
  } else {
    argument.dtype = &dtype_named(element);
    accept(argument, {element});
  }
}

void read_extents(const std::vector<std::string>& extents, bool names_strides, Argument& argument) {
  for (const std::string& extent : extents) argument.axes.push_back({.extent = {extent, nullptr}});
  if (argument.view == View::kIndices && (extents.empty() || extents.size() > 2 || names_strides))
    fail(KILN_INVALID_CONFIG, "an index tensor has one or two extents, and names no strides");
  if (extents.empty()) return;
  std::string& first = argument.axes.front().extent.text;
  if (first.ends_with('?')) {
    argument.first_axis_is_optional = true;
    first.pop_back();
    if (!names_strides) fail(KILN_INVALID_CONFIG, "an optional axis needs a named stride");
  } else if (first.ends_with(kLeadingAxes)) {
    argument.has_leading_axes = true;
    first.resize(first.size() - kLeadingAxes.size());
    if (argument.view == View::kPointer && !names_strides)
      argument.view = extents.size() == 1 ? View::kColumn : View::kRows;
  }
}

void read_tensor(const Json& node, const Json& kind, const Module& module, Argument& argument) {
  node.allow_keys({"name", "doc", kind.key(), "optional", "with", "strides", "random", "contents",
                   "tolerance", "symmetric", "wanted", "may_be", "used_if"});
  argument.kind = static_cast<Argument::Kind>(std::ranges::find(kKindKeys, kind.key()) - kKindKeys.begin());
  argument.optional = read_flag(node, "optional");
  argument.is_symmetric = read_flag(node, "symmetric");
  argument.is_wanted = read_flag(node, "wanted");
  kind.blame([&] {
    const TensorType type(kind.string());
    read_element_type(type.element, module, argument);
    read_extents(type.extents, !node.items_at("strides").empty(), argument);
  });
  if (const Json* tolerance = node.find("tolerance")) {
    argument.tolerance = read_double(*tolerance);
    if (!argument.is_written()) tolerance->refuse("only an out or inout tensor has a tolerance");
    if (std::isnan(*argument.tolerance) || *argument.tolerance < 0 || *argument.tolerance >= 1)
      tolerance->refuse("give a number from 0 to below 1");
  }
}

void read_scalar(const Json& node, const Json& kind, Argument& argument) {
  node.allow_keys({"name", "doc", "scalar", "default", "per", "strides", "random", "min", "max", "allow_nan",
                   "used_if", "capture_if"});
  const DType& dtype = *(argument.dtype = kind.blame([&] { return &dtype_named(kind.string()); }));
  if (dtype.is_float() && dtype.bits() < 32)
    kind.refuse("a scalar cannot be an 8-bit or 16-bit float; use f32");
  argument.type_name = dtype.name;
  argument.number = Argument::Number::kInteger;
  if (dtype.is_float())
    argument.number = dtype.bits() == 32 ? Argument::Number::kF32 : Argument::Number::kF64;
  if (const Json* per = node.find("per")) {
    argument.per_row = true;
    argument.view = View::kPerRow;
    argument.axes.push_back({.extent = {read_name(*per), nullptr}});
    accept(argument, {dtype.name});
    if (dtype.name == "i32" || dtype.name == "u64") accept(argument, {"i64"});
    if (dtype.name == "i64" || dtype.name == "u64") accept(argument, {"i32"});
  }
  read_bounds(node, argument);
}

void read_choice(const Json& node, const Json& words, Argument& argument) {
  node.allow_keys({"name", "doc", "choice", "default", "used_if"});
  for (const Json& word : words.items()) argument.choices.push_back(read_name(word));
  if (argument.choices.empty()) words.refuse("list at least one word");
  argument.dtype = &dtype_named("i32");
  argument.type_name = argument.dtype->name;
  argument.number = Argument::Number::kInteger;
  argument.highest = std::ssize(argument.choices) - 1;
}

}  // namespace

const Json& kind_of(const Json& node) {
  node.allow_keys({"name",      "doc",       "in",      "out",     "inout",      "scalar",
                   "choice",    "optional",  "strides", "random",  "contents",   "with",
                   "tolerance", "symmetric", "wanted",  "default", "per",        "min",
                   "max",       "allow_nan", "may_be",  "used_if", "capture_if", "extends"});
  const Json* found = nullptr;
  for (const std::string_view key : kKindKeys) {
    const Json* kind = node.find(key);
    if (kind != nullptr && found != nullptr)
      kind->refuse(fmt::format("the argument is already '{}'", found->key()));
    if (kind != nullptr) found = kind;
  }
  if (found == nullptr) node.refuse("an argument needs one of the keys in, out, inout, scalar and choice");
  return *found;
}

Argument read_argument(const Json& node, const Module& module) {
  const Json& kind = kind_of(node);
  Argument argument;
  argument.name = read_name(node.at("name"));
  argument.doc = read_doc(node);
  if (kind.key() == "scalar") {
    read_scalar(node, kind, argument);
  } else if (kind.key() == "choice") {
    read_choice(node, kind, argument);
  } else {
    read_tensor(node, kind, module, argument);
  }
  argument.rank = static_cast<std::int8_t>(argument.axes.size());
  if (const Json* fallback = node.find("default")) {
    argument.optional = true;
    argument.default_text = fallback->scalar_text();
  }
  return argument;
}

}  // namespace kiln::core
