#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "runtime/base/log.hpp"

namespace kiln::core {

template <class... Values>
void warn(fmt::format_string<Values...> format, Values&&... values) {
  log_note(fmt::format(format, std::forward<Values>(values)...));
}

// A line for each, but not so many that the rest of the answer is lost among them.
inline void warn_of_each(const std::vector<std::string>& notes) {
  constexpr std::size_t kMostShown = 50;
  for (std::size_t i = 0; i < notes.size() && i < kMostShown; ++i) warn("{}", notes[i]);
  if (notes.size() > kMostShown) warn("and {} more like these", notes.size() - kMostShown);
}

}  // namespace kiln::core
