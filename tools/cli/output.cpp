#include "tools/cli/output.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/json_text.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {

void print_json(const Report& report) { fmt::print("{}\n", json_text(report, 2)); }

Report as_object(const std::vector<std::pair<std::string, std::string>>& assignments) {
  Report object = Report::object();
  for (const auto& [name, text] : assignments) object[name] = text;
  return object;
}

std::string plain_text(const Report& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_null()) return "-";
  if (value.is_number_float()) return fmt::format("{:.2f}", value.get<double>());
  if (value.is_primitive()) return value.dump();
  std::vector<std::string> pieces;
  for (const auto& item : value.items())
    pieces.push_back((value.is_object() ? item.key() + '=' : "") + plain_text(item.value()));
  return join(pieces, value.is_object() ? " " : ", ");
}

void print_table(const Report& rows, const std::vector<std::string>& columns) {
  std::vector<std::vector<std::string>> lines{columns};
  for (const Report& row : rows) {
    lines.emplace_back();
    for (const std::string& column : columns) lines.back().push_back(plain_text(row.value(column, Report())));
  }
  std::vector<bool> numbers;
  numbers.reserve(columns.size());
  for (const std::string& column : columns)
    numbers.push_back(std::ranges::any_of(
        rows, [&](const Report& row) { return row.value(column, Report()).is_number(); }));
  print_lines(lines, numbers);
}

void print_lines(const std::vector<std::vector<std::string>>& lines, const std::vector<bool>& align_right) {
  std::vector<std::size_t> widths(align_right.size());
  for (const auto& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  for (const auto& line : lines) {
    std::string text;
    for (std::size_t i = 0; i < line.size(); ++i) {
      text += align_right[i] ? fmt::format("{:>{}}  ", line[i], widths[i])
                             : fmt::format("{:<{}}  ", line[i], widths[i]);
    }
    fmt::print("{}\n", text.substr(0, text.find_last_not_of(' ') + 1));
  }
}

}  // namespace kiln::core
