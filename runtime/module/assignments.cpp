#include "runtime/module/assignments.hpp"
#include <algorithm>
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

std::string describe(const Assignments& assignments) {
  std::vector<std::string> pairs;
  pairs.reserve(assignments.size());
  for (const auto& [name, text] : assignments) pairs.push_back((name + '=').append(text));
  return join(pairs, " ");
}

}  // namespace kiln::core
