#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kiln::core {

// A call in words: what Module::assign takes.
using Assignments = std::vector<std::pair<std::string, std::string>>;

// The text that a name is given, or null.
const std::string* assigned(const Assignments& assignments, std::string_view name);

// `assignments`, with each of `changes` in place of one of its name or else at the end.
Assignments overridden(Assignments assignments, const Assignments& changes);

// "T=f32 N=8"
std::string describe(const Assignments& assignments);

}  // namespace kiln::core
