// kiln tune merge CSV... -o CSV
#include <algorithm>

#include "runtime/base/csv.hpp"
#include "runtime/base/new_file.hpp"
#include "runtime/base/outputs.hpp"
#include "runtime/base/warn.hpp"
#include "runtime/tune/tables.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace kiln::core {

// The output is the first input, unless it is named as another.
int run_tune_merge(Runtime& runtime, const Invocation& invocation) {
  const OutputLock lock(invocation.output);
  const bool is_named = std::ranges::any_of(invocation.inputs, [&](const std::string& path) {
    std::error_code absent;
    return fs::equivalent(path, invocation.output, absent);
  });
  TunedTable all = is_named ? TunedTable() : table_at(invocation.output);
  std::vector<TunedRow>& rows = all.rows;
  for (const std::string& path : invocation.inputs) {
    TunedTable table = TunedTable::parse_whole(CsvReader::read_bytes(path), path);
    std::ranges::move(table.rows, std::back_inserter(rows));
    std::ranges::move(table.notes, std::back_inserter(all.notes));
    keep_comments(all.opening_comments, table.opening_comments);
    keep_comments(all.closing_comments, table.closing_comments);
  }
  Notes notes = notes_on_unread(all, runtime.modules());
  const std::size_t read = rows.size();
  rows = merged_rows(std::move(rows), runtime.modules(), notes);
  warn_of_each(notes);
  write_file_atomically(invocation.output, all.text());
  if (invocation.json) {
    print_json({{"path", invocation.output}, {"rows", rows.size()}, {"superseded", read - rows.size()}});
  } else {
    fmt::print("Wrote {}: {} rows, of {} read\n", invocation.output, rows.size(), read);
  }
  return 0;
}

}  // namespace kiln::core
