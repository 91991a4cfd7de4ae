#include "runtime/module/functions.hpp"

#include "runtime/base/text.hpp"
#include "runtime/module/config_reader.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kMaxFunctions = 256;
constexpr std::size_t kMaxParameters = 16;
constexpr int kMaxCallDepth = 8;
constexpr std::size_t kMaxExpandedCharacters = std::size_t{1} << 20;

Functions::Definition read_function(const Json& node) {
  const std::string_view heading = trimmed(node.key());
  const std::size_t open = heading.find('(');
  if (open == std::string_view::npos || !heading.ends_with(')'))
    node.refuse("write a function's key as its name and its parameters, such as round_up(n, step)");
  const auto name_in = [&](std::string_view text) {
    return std::string(checked_name(node, std::string(trimmed(text))));
  };
  Functions::Definition function{name_in(heading.substr(0, open)), {}, &node};
  Scope parameters;
  for (const std::string& text : split(trimmed(heading.substr(open + 1, heading.size() - open - 2)), ',')) {
    if (function.parameters.size() == kMaxParameters)
      node.refuse(fmt::format("over the limit of {} parameters", kMaxParameters));
    node.blame([&] { parameters.define(function.parameters.emplace_back(name_in(text)), make_constant(0)); });
  }
  return function;
}

}  // namespace

Functions::Functions(const Json& config) {
  for (const Json& node : config.members_at("functions")) {
    if (definitions_.size() == kMaxFunctions)
      node.refuse(fmt::format("over the limit of {} functions", kMaxFunctions));
    Definition function = read_function(node);
    if (is_built_in_function(function.name) || find_named(definitions_, function.name) != nullptr)
      node.refuse(fmt::format("there is a function '{}' already", function.name));
    definitions_.push_back(std::move(function));
  }
  std::vector<std::string> callers;
  for (Definition& function : definitions_) measure(function, callers);
}

int Functions::measure(Definition& function, std::vector<std::string>& callers) {
  if (function.depth != 0) return function.depth;
  if (const auto first = std::ranges::find(callers, function.name); first != callers.end()) {
    function.body->refuse(fmt::format("a function cannot call itself: {} -> {}",
                                      join({first, callers.end()}, " -> "), function.name));
  }
  callers.push_back(function.name);
  int depth = 1;
  for (const std::string_view name : calls_in(function.body->scalar_text())) {
    if (Definition* callee = find_named(definitions_, name))
      depth = std::max(depth, measure(*callee, callers) + 1);
  }
  callers.pop_back();
  if (depth > kMaxCallDepth)
    function.body->refuse(fmt::format("its calls are nested past the limit of {} functions", kMaxCallDepth));
  return function.depth = depth;
}

const Functions::Definition& Functions::named(std::string_view name, std::vector<std::string> others) const {
  if (const Definition* function = find_named(definitions_, name)) return *function;
  std::ranges::copy(names_of(definitions_), std::back_inserter(others));
  fail(KILN_INVALID_CONFIG, "unknown function '{}'; {}", name, suggest(name, others));
}

Expr Functions::expand(const Definition& function, const Scope& parameters) try {
  const std::string& text = function.body->scalar_text();
  return function.body->blame([&] {
    characters_expanded_ += text.size();
    if (characters_expanded_ > kMaxExpandedCharacters) {
      fail(KILN_INVALID_CONFIG,
           "written out, the config's calls of functions pass the limit of {} characters",
           kMaxExpandedCharacters);
    }
    return parse_formula(text, parameters).expr;
  });
} catch (const JsonError& error) {
  // As a plain error it gets the caller's place too, and either may be at fault.
  fail(KILN_INVALID_CONFIG, "in a call of {}: {}", function.name, error.what());
}

}  // namespace kiln::core
