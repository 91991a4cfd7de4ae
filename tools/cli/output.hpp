#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/json_text.hpp"

namespace kiln::core {

// Every command builds its result as a Report, and prints that or tables made from it.
void print_json(const Report& report);

// Names with their values as text.
Report as_object(const std::vector<std::pair<std::string, std::string>>& assignments);

// A string without its quotes, an array as a list, an object as NAME=VALUE pairs.
std::string plain_text(const Report& value);

// An array of objects as aligned columns, headed by their keys.
void print_table(const Report& rows, const std::vector<std::string>& columns);

// The same from text, which takes a tenth of the memory. The first line is the headings.
void print_lines(const std::vector<std::vector<std::string>>& lines, const std::vector<bool>& align_right);

}  // namespace kiln::core
