#pragma once

#include <optional>
#include <set>

#include "runtime/base/csv.hpp"
#include "runtime/module/module.hpp"

namespace kiln::core {

// The rows of a shape list, as assignments.
class ShapeRows {
 public:
  // A column is not read if `settings` has its name. Throws if neither gives a dimension.
  ShapeRows(const Module& module, const Assignments& settings, std::string bytes, const std::string& origin);

  // False at the end.
  bool next();

  std::string place() const { return csv_.place(); }

  // Throws, naming the place, for a bad cell.
  Assignments read();

  // Messages on the lines and columns so far that were left out, or that could be read in two ways.
  std::vector<std::string> notes() const;

 private:
  void read_header();
  bool is_a_shape();
  void check_for_split_number();

  const Module& module_;
  const Assignments& settings_;
  std::string origin_;
  std::vector<std::string> required_;  // the dimensions that every row must give
  CsvReader csv_;
  std::vector<std::string> symbols_;  // one a column; empty for those that are not read
  std::optional<std::size_t> module_column_;
  Cells cells_;
  std::set<std::string> ignored_columns_;
  std::set<std::string> other_modules_;
  std::vector<std::string> notes_;
};

}  // namespace kiln::core
