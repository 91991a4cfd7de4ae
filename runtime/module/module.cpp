#include "runtime/module/module.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

bool is_given(const Argument& tensor, std::string_view text) {
  if (!tensor.optional)
    fail(KILN_INVALID_ARGUMENT, "'{}' is a tensor, and cannot be set from text", tensor.name);
  const std::string word = lower_case(text);
  if (word != "true" && word != "false")
    fail(KILN_INVALID_ARGUMENT, "'{}' is '{}'; say true or false, for whether that tensor is given",
         tensor.name, text);
  return word == "true";
}

// The tensor x, if the symbol is `alignment(x)`.
const Argument* aligned_in(const Module& module, std::string_view symbol) {
  const auto found = std::ranges::find_if(module.args, [&](const Argument& argument) {
    return argument.is_tensor() && symbol == "alignment(" + argument.name + ')';
  });
  return found != module.args.end() ? &*found : nullptr;
}

}  // namespace

std::size_t Module::position_of(std::string_view argument) const {
  if (const Argument* found = find_named(args, argument))
    return static_cast<std::size_t>(found - args.data());
  fail(KILN_NOT_FOUND, "{} has no argument '{}'; {}", name, argument, suggest(argument, names_of(args)));
}

const Variant& Module::variant_named(std::string_view variant) const {
  if (const Variant* found = find_named(variants, variant)) return *found;
  fail(KILN_NOT_FOUND, "{} has no variant '{}'; {}", name, variant, suggest(variant, names_of(variants)));
}

std::vector<std::int64_t> Module::key_of(const Frame& call) const {
  std::vector<std::int64_t> key;
  for (const Slot slot : key_slots) {
    if (std::ranges::count(any_slots, slot) == 0) key.push_back(call[slot]);
  }
  return key;
}

std::optional<std::int64_t> Module::fallback_for(Slot slot) const {
  if (std::ranges::any_of(solved, [&](const auto& each) { return each.slot == slot && each.is_optional; }))
    return 0;
  const auto found = std::ranges::find(if_unbound, slot, [](const auto& pair) { return pair.first; });
  return found != if_unbound.end() ? std::optional(found->second) : std::nullopt;
}

std::vector<std::string> Module::symbols() const {
  std::vector<std::string> all = names_of(dimensions);
  for (const TypeVariable& type : types) all.push_back(type.name);
  for (const Argument& argument : args) {
    if (!argument.is_tensor() || argument.optional) all.push_back(argument.name);
  }
  return all;
}

void Module::assign(std::string_view symbol, std::string_view text, Frame& frame) const {
  if (const TypeVariable* type = find_named(types, symbol)) {
    const DType& dtype = dtype_named(text);
    if (std::ranges::find(type->allowed, &dtype) == type->allowed.end()) {
      fail(KILN_INVALID_ARGUMENT, "{} cannot be {}; it must be one of {}", symbol, text,
           type->describe_allowed());
    }
    frame[type->slot] = dtype.id();
  } else if (const Dimension* dimension = find_named(dimensions, symbol)) {
    const std::int64_t extent = parse_number<std::int64_t>(text).value_or(-1);
    if (extent < 0)
      fail(KILN_INVALID_ARGUMENT, "the dimension {} is '{}'; it must be a whole number", symbol, text);
    frame[dimension->slot] = extent;
  } else if (const Dimension* stride = find_named(strides, symbol)) {
    const std::optional<std::int64_t> step = parse_number<std::int64_t>(text);
    if (!step) fail(KILN_INVALID_ARGUMENT, "the stride {} is '{}'; it must be an integer", symbol, text);
    frame[stride->slot] = *step;
  } else if (const Argument* argument = find_named(args, symbol)) {
    if (argument->is_tensor()) {
      frame[argument->slot] = is_given(*argument, text) ? kFullAlignment : 0;
    } else if (argument->per_row && text == kGivenAsTensor) {
      frame[argument->slot] = kFullAlignment;
    } else {
      argument->encode(argument->parse(text), frame[argument->scalar_slot()]);
    }
  } else if (const Argument* tensor = aligned_in(*this, symbol)) {
    const std::uint64_t bytes = parse_number<std::uint64_t>(text).value_or(0);
    if (!std::has_single_bit(bytes) || bytes > kFullAlignment)
      fail(KILN_INVALID_ARGUMENT, "{} is '{}'; it must be a power of two up to {}", symbol, text,
           kFullAlignment);
    frame[tensor->slot] = static_cast<std::int64_t>(bytes);
  } else {
    std::vector<std::string> known = names_of(args);
    for (const TypeVariable& each : types) known.push_back(each.name);
    for (const Dimension& each : dimensions) known.push_back(each.name);
    fail(KILN_NOT_FOUND, "{} has no argument, type or dimension '{}'; {}", name, symbol,
         suggest(symbol, known));
  }
}

std::string TypeVariable::describe_allowed() const {
  std::vector<std::string> names;
  names.reserve(allowed.size());
  for (const DType* dtype : allowed) names.emplace_back(dtype->name);
  return join(names);
}

bool Variant::serves(const Target& target) const {
  return targets.empty() ||
         std::ranges::any_of(targets, [&](const TargetPattern& each) { return each.matches(target); });
}

bool Variant::passes_on(const Module& module, Slot slot) const {
  const auto gives_it = [&](const CallArgument& given) {
    if (given.kind == CallArgument::Kind::kForwarded) {
      const Argument& own = module.args[given.position];
      return own.slot == slot || std::ranges::count(own.axes, slot, &Axis::stride_slot) > 0;
    }
    return reads(given.value.expr, slot) || std::ranges::any_of(given.extents, [&](const Formula& extent) {
             return reads(extent.expr, slot);
           });
  };
  return std::ranges::any_of(calls,
                             [&](const InnerCall& call) { return std::ranges::any_of(call.args, gives_it); });
}

std::string Variant::describe_targets() const {
  std::vector<std::string> names;
  names.reserve(targets.size());
  for (const TargetPattern& pattern : targets) names.push_back(pattern.text());
  return names.empty() ? "any target" : join(names);
}

}  // namespace kiln::core
