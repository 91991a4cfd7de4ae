#include "runtime/base/csv.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kLinesSearchedForHeader = 100;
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

}  // namespace

std::string CsvReader::read_bytes(const std::string& path) {
  std::optional<std::string> bytes = read_file(path, kMaxCsvBytes);
  if (!bytes) fail(KILN_NOT_FOUND, "there is no file {}", path);
  return std::move(*bytes);
}

CsvReader::CsvReader(std::string bytes, std::string origin, const Score& score) : origin_(std::move(origin)) {
  try {
    text_ = decode_text(std::move(bytes));
  } catch (const Error& error) {
    fail_in(origin_, error);
  }
  if (text_.starts_with("PK\3\4"))
    fail(KILN_INVALID_ARGUMENT, "{} is a workbook or an archive; save it as CSV", origin_);
  std::size_t best = 0;
  std::tuple after_header(separator_, text_.size(), next_line_);
  for (const char separator : {',', ';', '\t', '|'}) {
    std::tie(separator_, position_, next_line_) = std::tuple(separator, 0, 1);
    try {
      Cells cells;
      for (std::size_t line = 0; line < kLinesSearchedForHeader && read_line(cells); ++line) {
        if (!cells.empty() && cells.front().starts_with('#'))
          cells.front() = trimmed(cells.front().substr(1));
        if (score(cells) <= best) continue;
        best = score(cells);
        header_ = cells;
        after_header = {separator, position_, next_line_};
      }
    } catch (const Error&) {
      continue;  // not with this separator; or the fault lies below the header, where `next` will report it
    }
  }
  std::tie(separator_, position_, next_line_) = after_header;
}

std::string CsvReader::read_cell() {
  const auto ends_cell = [&] {
    return position_ == text_.size() || text_[position_] == separator_ || text_[position_] == '\n' ||
           text_[position_] == '\r';
  };
  while (!ends_cell() && (text_[position_] == ' ' || text_[position_] == '\t')) ++position_;
  std::string cell;
  while (!ends_cell() && text_[position_] == '"') {
    const std::size_t close = text_.find('"', position_ + 1);
    if (close == std::string::npos) fail(KILN_INVALID_ARGUMENT, "{}: a quote is never closed", place());
    cell.append(text_, position_ + 1, close - position_ - 1);
    position_ = close + 1;
    if (!ends_cell() && text_[position_] == '"') cell += '"';
  }
  next_line_ += std::ranges::count(cell, '\n');
  while (!ends_cell()) cell += text_[position_++];
  return tidied(std::move(cell));
}

bool CsvReader::read_line(Cells& cells) {
  cells.clear();
  if (position_ >= text_.size()) return false;
  line_ = next_line_++;
  for (bool more = true; more;) {
    std::string cell = read_cell();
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
  while (read_line(cells)) {
    if (cells.empty() || is_comment(cells.front()) || cells == header_) continue;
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
