#pragma once

#include <memory>
#include <string>

#include "runtime/module/compose.hpp"

namespace kiln::core {

constexpr std::size_t kMaxConfigBytes = std::size_t{1} << 20;

constexpr int kMaxModuleDepth = 8;  // of modules that call or extend each other

// Parses and checks a whole config. An error names `origin` and the JSON pointer of the value at fault.
// Without `find_module` it can neither extend nor call another.
std::shared_ptr<const Module> parse_config(std::string bytes, const std::string& origin,
                                           const SourceTree& sources, const ModuleFinder& find_module = {});

// The generic form of a module that has one.
std::shared_ptr<const Module> parse_generic(const Module& module, const ModuleFinder& find_module);

}  // namespace kiln::core
