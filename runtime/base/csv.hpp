// CSV as people and spreadsheets save it, and as Kiln writes it.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kiln::core {

using Cells = std::vector<std::string>;

constexpr std::size_t kMaxCsvBytes = std::size_t{64} << 20;
constexpr std::size_t kMaxCsvRows = 250'000;
constexpr std::size_t kMaxCsvColumns = 256;

// Takes commas, semicolons, tabs or bars; UTF-8 or UTF-16; any line ends; quoted cells; and blank lines,
// comments that begin with #, titles above the header, and files joined end to end. Cells are trimmed.
class CsvReader {
 public:
  // Says how many of the columns that are needed a line fails to name. A header names them all.
  using Missing = std::function<std::size_t(const Cells&)>;

  // `origin` names the file in errors. If no early line is a header, the one that comes nearest stands in for
  // it, so that the caller can say what it lacks.
  CsvReader(std::string bytes, std::string origin, Missing missing);

  // Throws if it is absent, or over the limit.
  static std::string read_bytes(const std::string& path);

  // Of the last row, or before any row the first header.
  const Cells& header() const { return header_; }

  // Whether the last row's header differs from the one before it.
  bool has_new_header() const { return has_new_header_; }

  char separator() const { return separator_; }

  // The next row, with a cell for each column; false at the end. Throws on an unclosed quote or past a limit.
  bool next(Cells& cells);

  // Of the last row: "shapes.csv:7", and "shapes.csv:7, column 2 (N)".
  std::string place() const;
  std::string place(std::size_t column) const;

  // Whether the last row had something past the header's last column, which `next` dropped.
  bool overflowed() const { return overflowed_; }

  // The comments and titles that were passed over since the last call, as lines that begin with #.
  std::string take_comments() { return std::exchange(comments_, {}); }

  // A message for each title so far, and for each comment that has enough cells to be a row.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  std::size_t find_header();
  void take_header(Cells cells);
  bool is_later_header(const Cells& cells) const;
  void pass_over(const Cells& cells);
  bool read_line(Cells& cells);
  std::string read_cell(bool may_be_quoted);

  std::string text_;
  std::string origin_;
  Missing missing_;
  Cells header_;
  std::size_t fewest_cells_ = 0;  // that reach the last column which is needed
  std::string comments_;
  std::vector<std::string> notes_;
  char separator_ = ',';
  std::size_t position_ = 0;
  std::size_t line_start_ = 0;
  std::size_t next_line_ = 1;
  std::size_t line_ = 0;
  std::size_t rows_ = 0;
  std::size_t passed_over_ = 0;
  bool header_is_commented_ = false;
  bool has_new_header_ = false;
  bool overflowed_ = false;
};

// One line. A cell that a spreadsheet would take for a formula gets an apostrophe, which CsvReader removes.
std::string csv_line(const Cells& cells);

}  // namespace kiln::core
