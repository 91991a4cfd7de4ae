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

// Of each use of an option that takes NAME=VALUE. Throws if a name is given two values, since one would be
// lost.
Assignments split_pairs(std::string_view option, const std::vector<std::string>& uses);

// Of one.
std::pair<std::string, std::string> split_pair(std::string_view option, const std::string& text);

// "T=f32 N=8"
std::string describe(const Assignments& assignments);

}  // namespace kiln::core
