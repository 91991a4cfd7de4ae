#include "runtime/dispatch/tuned_csv.hpp"

#include <cmath>
#include <set>

#include "runtime/base/csv.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/shape_cells.hpp"

namespace kiln::core {
namespace {

constexpr std::int64_t kVersion = 1;

// The shape's columns are written between kModel and kVariant.
enum Column : std::uint8_t {
  kTable,
  kModule,
  kTarget,
  kMultiprocessors,
  kModel,
  kVariant,
  kParams,
  kUs,
  kGbPerS,
  kTflops,
  kDefaultUs,
  kShape
};
constexpr std::array<std::string_view, kShape> kColumnNames{
    "kiln_table", "module", "target",   "multiprocessors", "model",     "variant",
    "params",     "us",     "gb_per_s", "tflops",          "default_us"};

Column column_named(std::string_view name) {
  return static_cast<Column>(std::ranges::find(kColumnNames, lower_case(name)) - kColumnNames.begin());
}

// With a decimal point or comma. Anything else, such as -1, inf or n/a, is unknown: no choice rests on it.
double measurement_in(std::string cell) {
  const bool comma_is_decimal = cell.rfind(',') + 1 > cell.rfind('.') + 1;
  std::erase_if(cell, [&](char c) { return c == ' ' || c == (comma_is_decimal ? '.' : ','); });
  std::ranges::replace(cell, ',', '.');
  const double number = parse_number<double>(cell).value_or(0);
  return std::isfinite(number) && number > 0 ? number : 0;
}

void read_cell(Column column, const std::string& heading, const std::string& cell, TunedRow& row) {
  if (cell.empty() && (column == kModule || column == kVariant)) fail(KILN_INVALID_ARGUMENT, "it is empty");
  switch (column) {
    case kTable:
      if (whole_number_in(cell) != kVersion)
        fail(KILN_INVALID_ARGUMENT, "the row has format version {}, and this Kiln reads {}", cell, kVersion);
      break;
    case kModule: row.module = cell; break;
    case kTarget: row.target = Target::parse(lower_case(cell)); break;
    case kMultiprocessors: {
      const std::int64_t count = cell.empty() ? 0 : whole_number_in(cell).value_or(-1);
      if (count < 0 || count > 1'000'000) fail(KILN_INVALID_ARGUMENT, "'{}' is not a count", cell);
      row.multiprocessors = static_cast<int>(count);
      break;
    }
    case kModel: row.model = cell; break;
    case kVariant: row.choice.variant = cell; break;
    case kParams: row.choice.read_params(cell); break;
    case kUs: row.us = measurement_in(cell); break;
    case kGbPerS: row.gb_per_s = measurement_in(cell); break;
    case kTflops: row.tflops = measurement_in(cell); break;
    case kDefaultUs: row.default_us = measurement_in(cell); break;
    case kShape:
      if (!cell.empty() && !heading.empty()) row.shape.emplace_back(heading, cell);
  }
}

std::vector<Column> columns_of(const Cells& header, const std::string& origin) {
  std::vector<Column> columns(header.size());
  std::ranges::transform(header, columns.begin(), column_named);
  for (const Column needed : {kModule, kTarget, kVariant, kParams}) {
    if (std::ranges::count(columns, needed) != 1) {
      fail(KILN_INVALID_ARGUMENT, "{} is not a tuned table: it must have one column '{}'", origin,
           kColumnNames[needed]);
    }
  }
  return columns;
}

}  // namespace

bool is_known_column(std::string_view name) { return column_named(name) != kShape; }

std::string TunedRow::subject() const {
  Assignments sorted;
  for (const auto& [name, cell] : shape) {
    const std::optional<std::int64_t> number = whole_number_in(cell);
    sorted.emplace_back(name, number ? std::to_string(*number) : lower_case(cell));
  }
  std::ranges::sort(sorted);
  return fmt::format("{} {} {} {}", module, target.processor, multiprocessors, describe(sorted));
}

std::vector<TunedRow> parse_tuned_table(std::string bytes, const std::string& origin,
                                        const std::function<void(const std::string&)>& on_bad_row) {
  if (trimmed(bytes).empty()) return {};
  CsvReader csv(std::move(bytes), origin,
                [](const Cells& cells) { return std::ranges::count_if(cells, is_known_column); });
  const std::vector<Column> columns = columns_of(csv.header(), origin);
  std::vector<TunedRow> rows;
  for (Cells cells; csv.next(cells);) {
    if (csv.overflowed()) {
      on_bad_row(csv.place() + ": the row has more cells than the header");
      continue;
    }
    TunedRow row;
    row.place = csv.place();
    std::size_t i = 0;
    try {
      for (; i < cells.size(); ++i) read_cell(columns[i], csv.header()[i], cells[i], row);
    } catch (const Error& error) {
      on_bad_row(fmt::format("{}: {}", csv.place(i), error.what()));
      continue;
    }
    rows.push_back(std::move(row));
  }
  return rows;
}

std::vector<TunedRow> parse_whole_tuned_table(std::string bytes, const std::string& origin) {
  return parse_tuned_table(std::move(bytes), origin,
                           [](const std::string& problem) { throw Error(KILN_INVALID_ARGUMENT, problem); });
}

std::string format_tuned_table(const std::vector<TunedRow>& rows) {
  Cells shape_columns;
  for (const TunedRow& row : rows) {
    for (const auto& [name, cell] : row.shape) {
      if (std::ranges::count(shape_columns, name) == 0) shape_columns.push_back(name);
    }
  }
  Cells cells(kColumnNames.begin(), kColumnNames.end());
  cells.insert(cells.begin() + kVariant, shape_columns.begin(), shape_columns.end());
  std::string text = csv_line(cells);
  const auto measurement = [](double number) { return number > 0 ? fmt::format("{:.6g}", number) : ""; };
  for (const TunedRow& row : rows) {
    cells = {std::to_string(kVersion), row.module, row.target.name,
             row.multiprocessors > 0 ? std::to_string(row.multiprocessors) : "", row.model};
    for (const std::string& name : shape_columns) {
      const std::string* cell = assigned(row.shape, name);
      cells.push_back(cell != nullptr ? *cell : "");
    }
    cells.insert(cells.end(),
                 {row.choice.variant, row.choice.describe_params(), measurement(row.us),
                  measurement(row.gb_per_s), measurement(row.tflops), measurement(row.default_us)});
    text += csv_line(cells);
  }
  return text;
}

std::vector<TunedRow> canonical_rows(std::vector<TunedRow> rows) {
  std::set<std::string> subjects;
  std::multimap<std::pair<std::string, std::string>, TunedRow> grouped;  // equal keys stay in order
  for (TunedRow& row : rows) {
    const std::pair group(row.module, row.target.processor);
    if (subjects.insert(row.subject()).second) grouped.emplace(group, std::move(row));
  }
  rows.clear();
  for (auto& [group, row] : grouped) rows.push_back(std::move(row));
  return rows;
}

}  // namespace kiln::core
