#include "runtime/module/overrides.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {

void Overrides::check(const Module& module) const {
  const std::span candidates =
      variant.empty() ? std::span(module.variants) : std::span(&module.variant_named(variant), 1);
  std::vector<std::string> known;
  for (const Variant& each : candidates) std::ranges::copy(names_of(each.tune), std::back_inserter(known));
  for (const auto& [name, value] : params) {
    if (std::ranges::count(known, name) > 0) continue;
    fail(KILN_NOT_FOUND, "{} has no tuning parameter '{}'; {}", module.name, name, suggest(name, known));
  }
}

std::string Overrides::describe_params() const {
  std::vector<std::string> pairs;
  pairs.reserve(params.size());
  for (const auto& [name, value] : params) pairs.push_back(fmt::format("{}={}", name, value));
  return join(pairs, " ");
}

void Overrides::read_params(std::string_view text) {
  for (const std::string& pair : split(text, ' ')) {
    const std::size_t equals = pair.find('=');
    const auto value =
        equals != std::string::npos ? parse_number<std::int64_t>(pair.substr(equals + 1)) : std::nullopt;
    if (!value)
      fail(KILN_INVALID_ARGUMENT, "the parameter '{}' is not NAME=VALUE, with an integer for a value", pair);
    params[pair.substr(0, equals)] = *value;
  }
}

}  // namespace kiln::core
