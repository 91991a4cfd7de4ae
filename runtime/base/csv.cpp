#include "runtime/base/csv.hpp"

#include <algorithm>
#include <tuple>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kLinesSearchedForHeader = 1000;
constexpr std::string_view kFormulaStarts = "=+-@\t\r";

bool looks_like_formula(std::string_view cell) {
  const std::size_t first = cell.find_first_not_of('\'');
  return first != std::string_view::npos && kFormulaStarts.find(cell[first]) != std::string_view::npos &&
         !parse_number<double>(cell);
}

// Not a spreadsheet's error, such as #REF! or #N/A, which must be reported.
bool is_comment(std::string_view cell) {
  const bool is_shouted = cell.find_first_not_of("#ABCDEFGHIJKLMNOPQRSTUVWXYZ/0!?") == std::string_view::npos;
  return cell.starts_with('#') &&
         !(is_shouted && (cell.ends_with('!') || cell.ends_with('?') || cell == "#N/A"));
}

// No-break spaces come from pasting. Byte-order marks, from joining files.
std::string tidied(std::string cell) {
  for (const std::string_view stray : {"\xc2\xa0", "\xe2\x80\xaf", "\xef\xbb\xbf"}) {
    if (cell.find(stray) == std::string::npos) continue;
    std::string clean;
    for (std::size_t at = 0; at < cell.size();) {
      const bool is_stray = cell.compare(at, stray.size(), stray) == 0;
      clean += is_stray ? ' ' : cell[at];
      at += is_stray ? stray.size() : 1;
    }
    cell = std::move(clean);
  }
  const std::string_view text = trimmed(cell);
  return std::string(text.starts_with('\'') && looks_like_formula(text) ? text.substr(1) : text);
}

// NumPy writes its header as a comment.
Cells uncommented(Cells cells) {
  if (!cells.empty() && cells.front().starts_with('#')) cells.front() = trimmed(cells.front().substr(1));
  return cells;
}

}  // namespace

std::string CsvReader::read_bytes(const std::string& path) {
  std::optional<std::string> bytes = read_file(path, kMaxCsvBytes);
  if (!bytes) fail(KILN_NOT_FOUND, "there is no file {}", path);
  return std::move(*bytes);
}

CsvReader::CsvReader(std::string bytes, std::string origin, Missing missing)
    : origin_(std::move(origin)), missing_(std::move(missing)) {
  try {
    text_ = decode_text(std::move(bytes));
  } catch (const Error& error) {
    fail_in(origin_, error);
  }
  if (text_.starts_with("PK\3\4"))
    fail(KILN_INVALID_ARGUMENT, "{} is a workbook or an archive; save it as CSV", origin_);
  const std::size_t header_start = find_header();
  std::tie(position_, next_line_) = std::tuple(0, 1);
  Cells cells;
  while (read_line(cells) && line_start_ < header_start) pass_over(cells);
  header_is_commented_ = !cells.empty() && cells.front().starts_with('#');
}

// Settles the separator and the header, and returns where that begins.
std::size_t CsvReader::find_header() {
  std::pair<std::size_t, std::size_t> best(SIZE_MAX, 0);  // the columns that it lacks, and where it begins
  Cells header;
  char its_separator = separator_;
  for (const char separator : {',', ';', '\t', '|'}) try {
      std::tie(separator_, position_, next_line_) = std::tuple(separator, 0, 1);
      for (Cells cells; next_line_ <= kLinesSearchedForHeader &&
                        (best.first > 0 || position_ < best.second) && read_line(cells);) {
        cells = uncommented(std::move(cells));
        if (const std::pair standing(missing_(cells), line_start_); standing < best)
          std::tie(best, header, its_separator) = std::tuple(standing, cells, separator);
      }
    } catch (const Error&) {
      continue;  // not with this separator; or the fault lies below the header, where `next` will report it
    }
  separator_ = its_separator;
  take_header(std::move(header));
  return best.second;
}

void CsvReader::take_header(Cells cells) {
  header_ = cells;
  while (cells.size() > 1 && missing_(cells) == 0) cells.pop_back();
  fewest_cells_ = cells.size() + (missing_(cells) == 0 ? 0 : 1);
}

// A row may well have a cell that reads like a heading, but then it has numbers too.
bool CsvReader::is_later_header(const Cells& cells) const {
  const auto is_number = [](const std::string& cell) { return parse_number<double>(cell).has_value(); };
  if (cells.front().starts_with('#') && !header_is_commented_) return false;
  return cells == header_ || (std::ranges::none_of(cells, is_number) && missing_(uncommented(cells)) == 0);
}

void CsvReader::pass_over(const Cells& cells) {
  if (cells.empty()) return;
  if (++passed_over_ > kMaxCsvRows)
    fail(KILN_INVALID_ARGUMENT, "{}: the limit is {} comments", place(), kMaxCsvRows);
  if (!is_comment(cells.front())) {
    notes_.push_back(place() + ": this line is above the header, and is passed over");
  } else if (cells.size() >= fewest_cells_) {
    notes_.push_back(place() + ": this line could be a row, but begins with #, and is passed over");
  }
  std::string text = text_.substr(line_start_, position_ - line_start_);
  std::ranges::replace(text, '\r', '\n');
  for (const std::string& line : split(text, '\n'))
    comments_ += (line.starts_with('#') ? "" : "# ") + line + '\n';
}

std::string CsvReader::read_cell(bool may_be_quoted) {
  const auto ends_cell = [&] {
    return position_ == text_.size() || text_[position_] == separator_ || text_[position_] == '\n' ||
           text_[position_] == '\r';
  };
  while (!ends_cell() && (text_[position_] == ' ' || text_[position_] == '\t')) ++position_;
  std::string cell;
  while (may_be_quoted && !ends_cell() && text_[position_] == '"') {
    const std::size_t close = text_.find('"', position_ + 1);
    if (close == std::string::npos) fail(KILN_INVALID_ARGUMENT, "{}: a quote is never closed", place());
    cell.append(text_, position_ + 1, close - position_ - 1);
    position_ = close + 1;
    if (!ends_cell() && text_[position_] == '"') cell += '"';
  }
  next_line_ += std::ranges::count(cell, '\n');
  // Two ditto marks are a pair of quotes, with a row between them.
  if (fewest_cells_ > 0 && cell.find_first_of("\r\n") != std::string::npos &&
      std::cmp_greater_equal(std::ranges::count(cell, separator_) + 1,
                             std::max<std::size_t>(fewest_cells_, 2))) {
    fail(
        KILN_INVALID_ARGUMENT,
        "{}: a quote here closes on a later line, and would swallow a row; write out ditto marks, and keep a "
        "cell to one line",
        place());
  }
  while (!ends_cell()) cell += text_[position_++];
  return tidied(std::move(cell));
}

bool CsvReader::read_line(Cells& cells) {
  cells.clear();
  if (position_ >= text_.size()) return false;
  line_ = next_line_++;
  line_start_ = position_;
  for (bool more = true; more;) {
    std::string cell = read_cell(text_[line_start_] != '#');
    if (cells.size() < kMaxCsvColumns) {
      cells.push_back(std::move(cell));
    } else if (!cell.empty()) {
      fail(KILN_INVALID_ARGUMENT, "{}: the limit is {} columns", place(), kMaxCsvColumns);
    }
    if (position_ == text_.size()) break;
    more = text_[position_++] == separator_;
  }
  if (text_.compare(position_ - 1, 2, "\r\n") == 0) ++position_;
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return true;
}

bool CsvReader::next(Cells& cells) {
  has_new_header_ = false;
  while (read_line(cells)) {
    if (cells.empty()) continue;
    if (is_later_header(cells)) {
      cells = uncommented(std::move(cells));
      if (cells != header_) has_new_header_ = true, take_header(cells);
      continue;
    }
    if (is_comment(cells.front())) {
      pass_over(cells);
      continue;
    }
    if (++rows_ > kMaxCsvRows)
      fail(KILN_INVALID_ARGUMENT, "{}: the limit is {} rows; split the file", place(), kMaxCsvRows);
    overflowed_ = cells.size() > header_.size();
    cells.resize(header_.size());
    return true;
  }
  return false;
}

std::string CsvReader::place() const { return fmt::format("{}:{}", origin_, line_); }

std::string CsvReader::place(std::size_t column) const {
  return fmt::format("{}, column {} ({})", place(), column + 1, header_[column]);
}

std::string csv_line(const Cells& cells) {
  Cells written;
  for (std::string cell : cells) {
    if (looks_like_formula(cell)) cell.insert(cell.begin(), '\'');
    if (cell.find_first_of(",;|\t\"\r\n") != std::string::npos) {
      std::string quoted = "\"";
      for (const char c : cell) quoted.append(c == '"' ? 2 : 1, c);
      cell = quoted + '"';
    }
    written.push_back(std::move(cell));
  }
  return join(written, ",") + '\n';
}

}  // namespace kiln::core
