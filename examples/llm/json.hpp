#pragma once

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "common.hpp"

namespace llm {

using Json = nlohmann::json;

// The parser's errors then name the file.
inline Json read_json(const std::filesystem::path& path) try {
  std::ifstream file(path);
  require(std::filesystem::is_regular_file(path) && file.is_open(), "{} is missing or unreadable",
          path.string());
  return Json::parse(file);
} catch (const Json::exception& error) {
  throw std::runtime_error(fmt::format("{} is not JSON: {}", path.string(), error.what()));
}

// A member that is null counts as absent.
inline Json member(const Json& object, const char* name, const Json& otherwise = {}) {
  return object.contains(name) && !object[name].is_null() ? object[name] : otherwise;
}

inline Size integer(const Json& value, std::string_view name, Size least, Size most) {
  // As a double, a number beyond 63 bits cannot wrap round into the range.
  const bool fits = value.is_number_integer() && value.get<double>() >= static_cast<double>(least) &&
                    value.get<double>() <= static_cast<double>(most);
  require(fits, "{} is {}, and must be an integer from {} to {}", name,
          value.is_structured() ? value.type_name() : value.dump(), least, most);
  return value;
}

}  // namespace llm
