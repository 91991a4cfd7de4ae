// The cells of a table as a call's types, dimensions and scalars, however people and other tools spell them.
#pragma once

#include "runtime/module/module.hpp"

namespace kiln::core {

// The module's name for what a column holds, whatever its letter case; empty if it is none of the module's.
// `dtype` is the first type, unless the config's `columns` says otherwise.
std::string symbol_for_column(const Module& module, std::string_view column);

// As Module::assign takes it: "torch.bfloat16" is bf16, "4,096" and "4096.0" are 4096, "FALSE" is false.
// Throws unless it is a legal value.
std::string value_in_cell(const Module& module, const std::string& symbol, std::string_view cell);

// Kiln's name for a type, such as bf16 for "torch.bfloat16". Other text is only put in lower case.
std::string type_in(std::string_view cell);

// Empty unless it is certain which integer is meant.
std::optional<std::int64_t> whole_number_in(std::string_view cell);

}  // namespace kiln::core
