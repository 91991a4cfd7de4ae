#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace kiln::core {

// What a command prints with --json, and the API gives as its report.
using Report = nlohmann::ordered_json;

// A measurement, or null for 0.
inline Report if_known(double number) { return number > 0 ? Report(number) : Report(); }

// On one line, unless it is indented. Paths and compilers' logs need not be UTF-8, so bad bytes are replaced.
template <class Json>
std::string json_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace kiln::core
