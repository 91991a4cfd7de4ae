// CSV as people and spreadsheets save it, and as Kiln writes it.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::core {

using Cells = std::vector<std::string>;

constexpr std::size_t kMaxCsvBytes = std::size_t{64} << 20;
constexpr std::size_t kMaxCsvRows = 250'000;
constexpr std::size_t kMaxCsvColumns = 256;

// Takes commas, semicolons, tabs or bars; UTF-8 or UTF-16; any line ends; quoted cells; and blank lines,
// lines that begin with #, repeated headers, and titles above the header. Cells are trimmed.
class CsvReader {
 public:
  // Says how many of the wanted columns a line names. The header is the first of the early lines to name
  // most.
  using Score = std::function<std::size_t(const Cells&)>;

  // `origin` names the file in errors. The header is empty if no line scored.
  CsvReader(std::string bytes, std::string origin, const Score& score);

  // Throws if it is absent, or over the limit.
  static std::string read_bytes(const std::string& path);

  const Cells& header() const { return header_; }

  // The next row, with a cell for each column; false at the end. Throws on an unclosed quote or past a limit.
  bool next(Cells& cells);

  // Of the last row: "shapes.csv:7", and "shapes.csv:7, column 2 (N)".
  std::string place() const;
  std::string place(std::size_t column) const;

  // Whether the last row had something past the header's last column, which `next` dropped.
  bool overflowed() const { return overflowed_; }

 private:
  bool read_line(Cells& cells);
  std::string read_cell();

  std::string text_;
  std::string origin_;
  Cells header_;
  char separator_ = ',';
  std::size_t position_ = 0;
  std::size_t next_line_ = 1;
  std::size_t line_ = 0;
  std::size_t rows_ = 0;
  bool overflowed_ = false;
};

// One line. A cell that a spreadsheet would take for a formula gets an apostrophe, which CsvReader removes.
std::string csv_line(const Cells& cells);

}  // namespace kiln::core
