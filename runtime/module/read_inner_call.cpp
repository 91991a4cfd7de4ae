// Reads a step that calls another module: {"call": "rmsnorm", "args": {"x": "x", "y": "normed"}}.
#include "runtime/base/text.hpp"
#include "runtime/module/config_reader.hpp"

namespace kiln::core {
namespace {

Expr count_of(std::span<const Formula> extents) {
  Expr count = make_constant(1);
  for (const Formula& extent : extents)
    count = make_operation(Opcode::kMultiply, ValueType::kInteger, count, extent.expr);
  return count;
}

CallArgument forward_argument(const Argument& own, std::size_t position, const Argument& wanted) {
  CallArgument given{.kind = CallArgument::Kind::kForwarded, .position = position};
  if (own.is_tensor() ? !wanted.may_be_tensor() : wanted.is_tensor())
    fail(KILN_INVALID_CONFIG, "'{}' is `{}`, where `{}` is needed", own.name, own.describe(),
         wanted.describe());
  if (wanted.is_written() && !own.is_written())
    fail(KILN_INVALID_CONFIG, "the call would write '{}', which is only an input", own.name);
  for (const std::string& word : wanted.choices.empty() ? std::span<const std::string>() : own.choices)
    given.words.push_back(wanted.parse(word).value.i);
  return given;
}

// The region as it was declared, or with other extents: "hidden[M * 2, N / 2]". A precompiled call must have
// the shapes that it will have on any device.
CallArgument pass_region(const Region& region, const std::string& text, const Scope& scope) {
  CallArgument given{.kind = CallArgument::Kind::kRegion,
                     .value = {region.name, region.offset},
                     .type = {region.name, region.type},
                     .room = {region.name, count_of(region.extents)}};
  if (text == region.name) given.extents = region.extents;
  for (const std::string& extent :
       text == region.name ? std::vector<std::string>() : TensorType(text).extents)
    given.extents.push_back(parse_typed(extent, scope, ValueType::kInteger, kVariesWithCall));
  if ((count_of(given.extents)->varies & kVariesWithDevice) != 0)
    fail(KILN_INVALID_CONFIG,
         "the shape of '{}' depends on the device, so it cannot be given to another module", region.name);
  return given;
}

CallArgument read_call_argument(const std::string& text, const Argument& wanted, const Module& module,
                                const Scope& scope, std::span<const Region> regions) {
  const bool is_word = std::ranges::count(wanted.choices, text) > 0;
  if (const Argument* own = find_named(module.args, text); own != nullptr && !is_word)
    return forward_argument(*own, module.position_of(text), wanted);
  const std::string_view name = trimmed(std::string_view(text).substr(0, text.find('[')));
  if (const Region* region = find_named(regions, name); region != nullptr && wanted.may_be_tensor())
    return pass_region(*region, text, scope);
  if (wanted.is_tensor()) {
    std::vector<std::string> known = names_of(module.args);
    std::ranges::copy(names_of(regions), std::back_inserter(known));
    fail(KILN_INVALID_CONFIG, "'{}' is no argument and no region of the workspace; {}", name,
         suggest(name, known));
  }
  if (wanted.dtype->is_float() && parse_number<double>(text))
    return {.kind = CallArgument::Kind::kFloat, .number = wanted.parse(text).value.f};
  if (wanted.dtype->is_float() && text.find('/') != std::string::npos)
    fail(KILN_INVALID_CONFIG,
         "expressions are of integers, so '{}' would be rounded; hand on an argument instead", text);
  if (is_word || (!wanted.choices.empty() && is_identifier(text) && !scope.has(text)))
    return {.kind = CallArgument::Kind::kInteger, .value = {text, make_constant(wanted.parse(text).value.i)}};
  const ValueType type = wanted.type_name == "bool" ? ValueType::kBoolean : ValueType::kInteger;
  return {.kind = CallArgument::Kind::kInteger, .value = parse_typed(text, scope, type, kVariesWithCall)};
}

}  // namespace

InnerCall read_inner_call(const Json& node, Module& module, const Scope& scope,
                          std::span<const Region> regions, const ModuleFinder& find_module) {
  node.allow_keys({"call", "args"});
  const Json& name = node.at("call");
  const Module& callee =
      name.blame([&]() -> const Module& { return find_module(name.string(), module.name); });
  module.depth = std::max(module.depth, callee.depth + 1);
  module.callees.push_back(&callee);
  InnerCall call{module.callees.size() - 1, 0, {}};
  for (const Json& given : node.at("args").members()) {
    given.blame([&] {
      const std::size_t position = callee.position_of(given.key());
      if (position >= kMaxPassed)
        fail(KILN_INVALID_CONFIG, "a step can give only the first {} arguments", kMaxPassed);
      call.args.resize(std::max(call.args.size(), position + 1));
      call.args[position] =
          read_call_argument(given.scalar_text(), callee.args[position], module, scope, regions);
    });
  }
  if (std::cmp_greater(std::ranges::count(call.args, CallArgument::Kind::kRegion, &CallArgument::kind),
                       kMaxRegionsPassed))
    node.at("args").refuse(fmt::format("over the limit of {} regions in one call", kMaxRegionsPassed));
  for (const Argument& wanted : callee.args) {
    if (!wanted.optional) node.at("args").at(wanted.name);
  }
  return call;
}

}  // namespace kiln::core
