#include "runtime/tables/tuned_csv.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/base/csv.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/tables/shape_cells.hpp"

namespace kiln::core {
namespace {

constexpr std::int64_t kTableVersion = 1;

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

constexpr std::array kNeededColumns{kModule, kTarget, kVariant, kParams};
constexpr std::array kMeasurements{&TunedRow::us, &TunedRow::gb_per_s, &TunedRow::tflops,
                                   &TunedRow::default_us};

// Whether the one mark in it could as well group thousands as begin a fraction: 1,234 or 1.234.
bool may_be_grouped(std::string_view cell) {
  const std::size_t mark = cell.find_first_not_of("0123456789");
  return mark >= 1 && mark <= 3 && cell.front() != '0' && cell.size() == mark + 4 &&
         (cell[mark] == ',' || cell[mark] == '.') &&
         cell.find_first_not_of("0123456789", mark + 1) == std::string_view::npos;
}

// The last mark begins the fraction, unless it comes more than once.
bool has_decimal_comma(std::string_view cell) {
  return cell.rfind(',') + 1 > cell.rfind('.') + 1 && cell.find(',') == cell.rfind(',');
}

// Other tools write -1, inf or n/a where they have no measurement, which is 0 here. Empty for other text.
std::optional<double> measurement_in(std::string cell) {
  const auto may_be_a_digit = [](unsigned char c) { return (c >= '0' && c <= '9') || c > '~'; };
  if (std::ranges::none_of(cell, may_be_a_digit)) return 0;
  const char grouping = has_decimal_comma(cell) ? '.' : ',';
  std::erase_if(cell, [&](char c) { return c == ' ' || c == '\'' || c == grouping; });
  std::ranges::replace(cell, ',', '.');
  const std::optional<double> number = parse_number<double>(cell);
  return number ? std::optional(std::max(*number, 0.0)) : std::nullopt;
}

// Kiln writes decimal points. A table that a spreadsheet saved with commas shows so in some other cell.
class Measurements {
 public:
  explicit Measurements(TunedTable& table) : table_(table) {}

  // Of the table's last row.
  void read(double TunedRow::* field, const std::string& cell, const CsvReader& csv, std::size_t column) {
    const std::optional<double> number = measurement_in(cell);
    table_.rows.back().*field = number.value_or(0);
    if (!number) {
      table_.unclear_measurements.push_back(fmt::format("{}: '{}' is not a number", csv.place(column), cell));
    } else if (may_be_grouped(cell)) {
      doubts_.push_back({table_.rows.size() - 1, field, cell, csv.place(column)});
    } else if (*number > 0 && has_decimal_comma(cell)) {
      has_decimal_commas_ = true;
    }
  }

  void settle() {
    for (const auto& [row, field, cell, place] : doubts_) {
      if (has_decimal_comma(cell) == has_decimal_commas_) continue;
      table_.rows[row].*field = 0;
      table_.unclear_measurements.push_back(fmt::format(
          "{}: '{}' could be thousands or a fraction; leave out the mark, or add a 0 to the fraction", place,
          cell));
    }
  }

 private:
  struct Doubt {
    std::size_t row;
    double TunedRow::* field;
    std::string cell;
    std::string place;
  };

  TunedTable& table_;
  std::vector<Doubt> doubts_;
  bool has_decimal_commas_ = false;
};

void read_cell(Column column, const std::string& heading, const std::string& cell, TunedRow& row) {
  if (cell.empty() && (column == kModule || column == kVariant)) fail(KILN_INVALID_ARGUMENT, "it is empty");
  switch (column) {
    case kTable:
      if (!whole_number_in(cell)) fail(KILN_INVALID_ARGUMENT, "'{}' is not a format's version", cell);
      if (whole_number_in(cell) != kTableVersion)
        fail(KILN_INVALID_ARGUMENT, "the row has format version {}, and this Kiln reads {}", cell,
             kTableVersion);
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
    case kParams:
      row.choice.read_params(cell);
      if (row.choice.params.size() != split(cell, ' ').size())
        fail(KILN_INVALID_ARGUMENT, "it names a parameter twice");
      break;
    case kShape:
      if (cell.empty()) break;
      if (const std::string* earlier = assigned(row.shape, heading); earlier == nullptr) {
        row.shape.emplace_back(heading, cell);
      } else if (*earlier != cell) {
        fail(KILN_INVALID_ARGUMENT, "an earlier column has the same heading, and holds '{}'", *earlier);
      }
      break;
    default: break;  // a measurement is no reason to leave a row out
  }
}

std::size_t columns_missing(const Cells& cells) {
  return std::ranges::count_if(
      kNeededColumns, [&](Column needed) { return std::ranges::count(cells, needed, column_named) == 0; });
}

// Gives a name to each column that has none, so that its cells are not lost.
std::vector<Column> columns_of(Cells& header, const std::string& origin) {
  std::vector<Column> columns(header.size());
  std::ranges::transform(header, columns.begin(), column_named);
  for (std::size_t i = 0; i < header.size(); ++i) {
    if (header[i].empty()) header[i] = fmt::format("column {}", i + 1);
  }
  for (std::size_t own = 0; own < kShape; ++own) {
    const auto count = std::ranges::count(columns, static_cast<Column>(own));
    if (count > 1 || count < std::ranges::count(kNeededColumns, static_cast<Column>(own))) {
      fail(KILN_INVALID_ARGUMENT, "{} is not a tuned table: it must have one column '{}', and has {}", origin,
           kColumnNames[own], count);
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

TunedTable TunedTable::parse(std::string bytes, const std::string& origin) {
  TunedTable table;
  if (trimmed(bytes).empty()) return table;
  CsvReader csv(std::move(bytes), origin, columns_missing);
  Cells header = csv.header();
  std::vector<Column> columns = columns_of(header, origin);
  table.opening_comments = csv.take_comments();
  Measurements measurements(table);
  for (Cells cells; csv.next(cells);) {
    if (csv.has_new_header()) columns = columns_of(header = csv.header(), origin);
    if (csv.overflowed()) {
      table.bad_rows.push_back(csv.place() + ": the row has more cells than the header");
      continue;
    }
    TunedRow row;
    row.place = csv.place();
    row.comments = csv.take_comments();
    std::size_t i = 0;
    try {
      for (; i < cells.size(); ++i) read_cell(columns[i], header[i], cells[i], row);
    } catch (const Error& error) {
      table.bad_rows.push_back(fmt::format("{}: {}", csv.place(i), error.what()));
      continue;
    }
    table.rows.push_back(std::move(row));
    for (i = 0; i < cells.size(); ++i) {
      if (columns[i] >= kUs && columns[i] < kShape)
        measurements.read(kMeasurements[columns[i] - kUs], cells[i], csv, i);
    }
  }
  measurements.settle();
  table.closing_comments = csv.take_comments();
  table.notes = csv.notes();
  return table;
}

TunedTable TunedTable::parse_whole(std::string bytes, const std::string& origin) {
  TunedTable table = parse(std::move(bytes), origin);
  for (const auto* problems : {&table.bad_rows, &table.unclear_measurements}) {
    if (!problems->empty()) throw Error(KILN_INVALID_ARGUMENT, problems->front());
  }
  return table;
}

std::vector<TunedRow> parse_tuned_table(std::string bytes, const std::string& origin,
                                        const std::function<void(const std::string&)>& on_bad_row) {
  TunedTable table = TunedTable::parse(std::move(bytes), origin);
  for (const std::string& problem : table.bad_rows) on_bad_row(problem);
  return std::move(table.rows);
}

std::string format_tuned_table(std::vector<TunedRow> rows) {
  for (TunedRow& row : rows) row.comments.clear();
  return TunedTable{std::move(rows)}.text();
}

std::string TunedTable::text() const {
  Cells shape_columns;
  for (const TunedRow& row : rows) {
    for (const auto& [name, cell] : row.shape) {
      if (std::ranges::count(shape_columns, name) == 0) shape_columns.push_back(name);
    }
    if (shape_columns.size() + kColumnNames.size() > kMaxCsvColumns)
      fail(KILN_INVALID_ARGUMENT, "with {} the table would pass the limit of {} columns", row.place,
           kMaxCsvColumns);
  }
  Cells cells(kColumnNames.begin(), kColumnNames.end());
  cells.insert(cells.begin() + kVariant, shape_columns.begin(), shape_columns.end());
  std::string lines = opening_comments + csv_line(cells);
  const auto measurement = [](double number) { return number > 0 ? fmt::format("{:.6g}", number) : ""; };
  for (const TunedRow& row : rows) {
    cells = {std::to_string(kTableVersion), row.module, row.target.name,
             row.multiprocessors > 0 ? std::to_string(row.multiprocessors) : "", row.model};
    for (const std::string& name : shape_columns) {
      const std::string* cell = assigned(row.shape, name);
      cells.push_back(cell != nullptr ? *cell : "");
    }
    cells.insert(cells.end(),
                 {row.choice.variant, row.choice.describe_params(), measurement(row.us),
                  measurement(row.gb_per_s), measurement(row.tflops), measurement(row.default_us)});
    lines += row.comments + csv_line(cells);
  }
  lines += closing_comments;
  if (rows.size() > kMaxCsvRows || lines.size() > kMaxCsvBytes) {
    fail(KILN_INVALID_ARGUMENT, "the table would have {} rows and {} bytes; the limits are {} and {}",
         rows.size(), lines.size(), kMaxCsvRows, kMaxCsvBytes);
  }
  return lines;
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
