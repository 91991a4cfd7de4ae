#include "runtime/module/assignments.hpp"

#include <algorithm>
#include <map>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {

const std::string* assigned(const Assignments& assignments, std::string_view name) {
  const auto found = std::ranges::find(assignments, name, &Assignments::value_type::first);
  return found != assignments.end() ? &found->second : nullptr;
}

Assignments overridden(Assignments assignments, const Assignments& changes) {
  for (const auto& change : changes) {
    const auto place = std::ranges::find(assignments, change.first, &Assignments::value_type::first);
    (place != assignments.end() ? *place : assignments.emplace_back()) = change;
  }
  return assignments;
}

std::pair<std::string, std::string> split_pair(std::string_view option, const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos) fail(KILN_INVALID_ARGUMENT, "{} takes NAME=VALUE, not '{}'", option, text);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

Assignments split_pairs(std::string_view option, const std::vector<std::string>& uses) {
  Assignments pairs;
  std::map<std::string, std::string> values;
  for (const std::string& use : uses) {
    const auto pair = split_pair(option, use);
    const auto [first, is_new] = values.insert(pair);
    if (is_new) pairs.push_back(pair);
    if (first->second != pair.second) {
      fail(KILN_INVALID_ARGUMENT, "{} gives {} twice, as '{}' and as '{}'; keep one", option, pair.first,
           first->second, pair.second);
    }
  }
  return pairs;
}

std::string describe(const Assignments& assignments) {
  std::vector<std::string> pairs;
  pairs.reserve(assignments.size());
  for (const auto& [name, text] : assignments) pairs.push_back((name + '=').append(text));
  return join(pairs, " ");
}

}  // namespace kiln::core
