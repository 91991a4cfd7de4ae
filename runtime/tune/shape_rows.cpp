#include "runtime/tune/shape_rows.hpp"

#include <algorithm>
#include <array>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/tables/shape_cells.hpp"

namespace kiln::core {
namespace {

std::vector<std::string> required_dimensions(const Module& module, const Assignments& settings) {
  std::vector<std::string> names;
  for (const Dimension& dimension : module.dimensions) {
    if (!module.fallback_for(dimension.slot) && assigned(settings, dimension.name) == nullptr)
      names.push_back(dimension.name);
  }
  return names;
}

// A header names something of the module's, even if the settings leave no dimension to it.
std::size_t columns_missing(const Module& module, const std::vector<std::string>& required,
                            const Cells& cells) {
  std::set<std::string> named;
  for (const std::string& cell : cells) named.insert(symbol_for_column(module, cell));
  named.erase("");
  return std::ranges::count_if(required, [&](const std::string& name) { return !named.contains(name); }) +
         (named.empty() ? 1 : 0);
}

bool is_digits(std::string_view cell) {
  return !cell.empty() && cell.find_first_not_of("0123456789") == std::string_view::npos;
}

bool says_total(std::string_view cell) {
  constexpr auto kLabels = std::to_array<std::string_view>({"total", "totals", "subtotal", "grand total"});
  return std::ranges::count(kLabels, lower_case(cell.substr(0, cell.find(':')))) > 0;
}

}  // namespace

ShapeRows::ShapeRows(const Module& module, const Assignments& settings, std::string bytes,
                     const std::string& origin)
    : module_(module),
      settings_(settings),
      origin_(origin),
      required_(required_dimensions(module, settings)),
      csv_(std::move(bytes), origin, [&module, required = required_](const Cells& cells) {
        return columns_missing(module, required, cells);
      }) {
  read_header();
}

void ShapeRows::read_header() {
  const Cells& header = csv_.header();
  symbols_.clear();
  module_column_.reset();
  for (const std::string& heading : header) {
    const std::string symbol = symbol_for_column(module_, heading);
    if (!symbol.empty() && std::ranges::count(symbols_, symbol) > 0)
      fail(KILN_INVALID_ARGUMENT, "{}: two columns stand for {}; remove one", origin_, symbol);
    if (symbol.empty() && lower_case(heading) == "module" &&
        std::ranges::count(header, "variant", lower_case) > 0) {
      module_column_ = symbols_.size();
    } else if (symbol.empty()) {
      ignored_columns_.insert(heading.empty() ? fmt::format("column {}", symbols_.size() + 1) : heading);
    }
    symbols_.push_back(assigned(settings_, symbol) == nullptr ? symbol : "");
  }
  for (const std::string& name : required_) {
    if (std::ranges::count(symbols_, name) > 0) continue;
    fail(KILN_INVALID_ARGUMENT, "{} has no column {}; {} needs a header that names {}, or --set {}=VALUE",
         origin_, name, module_.name, join(required_), name);
  }
}

// A tuned table will do for a list, and so may have rows of other modules.
bool ShapeRows::is_a_shape() {
  if (module_column_ && !cells_[*module_column_].empty() && cells_[*module_column_] != module_.name) {
    if (const std::string& other = cells_[*module_column_]; other_modules_.insert(other).second)
      notes_.push_back(
          fmt::format("{}: the rows for '{}' are left out, since this is {}", place(), other, module_.name));
    return false;
  }
  for (std::size_t i = 0; i < cells_.size(); ++i) {
    if (!symbols_[i].empty() || module_column_ || !says_total(cells_[i])) continue;
    notes_.push_back(fmt::format("{}: this line says '{}', and is left out", place(), cells_[i]));
    return false;
  }
  return true;
}

bool ShapeRows::next() {
  while (csv_.next(cells_)) {
    if (csv_.has_new_header()) read_header();
    if (is_a_shape()) return true;
  }
  return false;
}

// A number such as 12,288 without quotes is two cells. If the row has a column to spare, nothing overflows,
// but a number ends up in that column.
void ShapeRows::check_for_split_number() {
  std::size_t last = cells_.size() - 1;
  while (last > 0 && cells_[last].empty()) --last;
  for (std::size_t i = 0; i < last; ++i) {
    const std::string &head = cells_[i], &tail = cells_[i + 1];
    if (symbols_[i].empty() || !is_digits(head) || head.size() > 3 || !is_digits(tail) || tail.size() != 3)
      continue;
    const std::string doubt = fmt::format(
        "{}: if {},{} is one number, put it in quotes or leave out the comma", csv_.place(i), head, tail);
    if (tail.starts_with('0') && !symbols_[i + 1].empty()) throw Error(KILN_INVALID_ARGUMENT, doubt);
    if (symbols_[last].empty() && is_digits(cells_[last])) notes_.push_back(doubt + "; it is read as two");
  }
}

Assignments ShapeRows::read() {
  if (csv_.overflowed()) fail(KILN_INVALID_ARGUMENT, "{}: the row has more cells than the header", place());
  if (csv_.separator() == ',') check_for_split_number();
  Assignments row;
  for (std::size_t i = 0; i < cells_.size(); ++i) try {
      if (cells_[i].empty() && std::ranges::count(required_, symbols_[i]) > 0)
        fail(KILN_INVALID_ARGUMENT, "it is empty");
      if (!cells_[i].empty() && !symbols_[i].empty())
        row.emplace_back(symbols_[i], value_in_cell(module_, symbols_[i], cells_[i]));
    } catch (const Error& error) {
      fail_in(csv_.place(i), error);
    }
  return row;
}

std::vector<std::string> ShapeRows::notes() const {
  std::vector<std::string> all;
  if (!ignored_columns_.empty()) {
    all.push_back(fmt::format("{}: these columns mean nothing to {}, and are ignored: {}", origin_,
                              module_.name, join({ignored_columns_.begin(), ignored_columns_.end()})));
  }
  all.insert(all.end(), csv_.notes().begin(), csv_.notes().end());
  all.insert(all.end(), notes_.begin(), notes_.end());
  return all;
}

}  // namespace kiln::core
