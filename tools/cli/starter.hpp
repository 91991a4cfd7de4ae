#pragma once

#include "runtime/base/translation_unit.hpp"

namespace kiln::core {

// A whole small module of that name: its config, and then its source. With a `base`, it extends that module.
std::vector<SourceFile> starter_module(const std::string& name, const std::string& base = "");

}  // namespace kiln::core
