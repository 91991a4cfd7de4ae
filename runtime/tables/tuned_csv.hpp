// A tuned table as CSV. Each row says which variant and parameters are best for one shape on one kind of GPU.
//
//   kiln_table,module,target,multiprocessors,model,T,B,V,variant,params,us,gb_per_s,tflops,default_us
//   1,sample,sm_90a,132,NVIDIA H200,f32,16,128256,hopper,BYTES_IN_FLIGHT=128 THREADS=512,9.41,872,,9.69
#pragma once

#include <functional>

#include "runtime/module/overrides.hpp"

namespace kiln::core {

struct TunedRow {
  enum class Source : std::uint8_t { kTable, kBundle, kShipped };

  std::string module;
  Target target;
  int multiprocessors = 0;  // 0 for any number
  std::string model;
  Assignments shape;  // the other columns' cells that are not empty
  Overrides choice;
  double us = 0;  // these four are 0 where unknown
  double gb_per_s = 0;
  double tflops = 0;
  double default_us = 0;
  std::string place;       // "tuned.csv:7"
  std::string comments{};  // the lines above it
  Source source = Source::kTable;

  bool is_for(const Target& device, int devices_multiprocessors) const {
    return target.processor == device.processor &&
           (multiprocessors == 0 || multiprocessors == devices_multiprocessors);
  }

  // The same for rows that answer the same question.
  std::string subject() const;
};

// All that a file holds, so that it can be written again with nothing lost.
struct TunedTable {
  // Throws if it is no such table. A bad row is left out.
  static TunedTable parse(std::string bytes, const std::string& origin);

  // For tools, which must neither lose a row nor misread a time: either is an error.
  static TunedTable parse_whole(std::string bytes, const std::string& origin);

  // Throws for a table that would be past the limits of reading.
  std::string text() const;

  std::vector<TunedRow> rows{};
  std::string opening_comments{};
  std::string closing_comments{};

  // Messages, which begin with a file and a line.
  std::vector<std::string> bad_rows{};
  std::vector<std::string> unclear_measurements{};  // which count as unknown
  std::vector<std::string> notes{};                 // on other lines that are not read
};

// Whether a heading is one of the table's own, and so cannot be part of a shape.
bool is_known_column(std::string_view name);

// Only the rows. Each bad one's message goes to `on_bad_row`.
std::vector<TunedRow> parse_tuned_table(std::string bytes, const std::string& origin,
                                        const std::function<void(const std::string&)>& on_bad_row);

// Only the rows, without their comments.
std::string format_tuned_table(std::vector<TunedRow> rows);

// The first row on each subject, grouped by module and processor. Within those their order, which decides
// among rows that overlap, is kept.
std::vector<TunedRow> canonical_rows(std::vector<TunedRow> rows);

}  // namespace kiln::core
