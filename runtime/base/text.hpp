#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::core {

std::string lower_case(std::string_view text);

// Without the spaces, tabs and line ends around it.
std::string_view trimmed(std::string_view text);

// The non-empty pieces between separators.
std::vector<std::string> split(std::string_view text, char separator);

std::string join(const std::vector<std::string>& pieces, std::string_view separator = ", ");

bool is_identifier(std::string_view text);

// A text file's contents as UTF-8 with no byte-order mark, from UTF-8 or from UTF-16 with one.
std::string decode_text(std::string bytes);

// What follows "unknown 'name'" in a message: the nearest known name if there is a near one, else all of
// them.
std::string suggest(std::string_view name, const std::vector<std::string>& known);

// Empty unless the whole text is a number that fits.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number{};
  const char* const begin = text.data();
  const char* const end = begin + text.size();
  const auto [stop, error] = std::from_chars(begin, end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

template <class Items>
std::vector<std::string> names_of(const Items& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

// The item with that `name` member, or null.
template <class Items>
auto find_named(Items& items, std::string_view name) -> decltype(&*items.begin()) {
  for (auto& item : items) {
    if (item.name == name) return &item;
  }
  return nullptr;
}

// Quoted, if it must be, for a POSIX shell to read it back. A program's name may not look like an assignment.
std::string shell_word(const std::string& word, bool is_program = false);

}  // namespace kiln::core
