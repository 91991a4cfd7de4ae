#pragma once

#include <fmt/format.h>

namespace kiln::core {

// A line on standard error, whatever KILN_LOG says: it is part of a command's answer.
template <class... Values>
void warn(fmt::format_string<Values...> format, Values&&... values) {
  fmt::print(stderr, "kiln: {}\n", fmt::format(format, std::forward<Values>(values)...));
}

}  // namespace kiln::core
