#pragma once

#include <memory>
#include <string>

#include "runtime/module/module.hpp"

namespace kiln::core {

constexpr std::size_t kMaxConfigBytes = std::size_t{1} << 20;

// Parses and checks a whole config. An error names `origin` and the JSON pointer of the value at fault.
std::shared_ptr<const Module> parse_config(std::string bytes, const std::string& origin, SourceTree sources);

}  // namespace kiln::core
