#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "tools/cli/commands.hpp"

namespace kiln::core {
namespace {

Assignments split_pairs(const std::vector<std::string>& pairs, std::string_view flag) {
  Assignments assignments;
  for (const std::string& pair : pairs) {
    const std::size_t equals = pair.find('=');
    if (equals == std::string::npos) fail(KILN_INVALID_ARGUMENT, "{} takes NAME=VALUE, not '{}'", flag, pair);
    assignments.emplace_back(pair.substr(0, equals), pair.substr(equals + 1));
  }
  return assignments;
}

}  // namespace

Assignments Invocation::assignments() const { return split_pairs(settings, "--set"); }

Target Invocation::target_named(const std::string& name) const {
  return name.empty() || name == "native" ? device_named(device).facts().target : Target::parse(name);
}

Overrides Invocation::overrides() const {
  Overrides overrides{variant, {}};
  for (const auto& [name, text] : split_pairs(params, "--param")) {
    const std::optional<std::int64_t> value = parse_number<std::int64_t>(text);
    if (!value) fail(KILN_INVALID_ARGUMENT, "the parameter {} is '{}'; it must be an integer", name, text);
    overrides.params[name] = *value;
  }
  return overrides;
}

}  // namespace kiln::core
