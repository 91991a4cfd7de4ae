// kiln tune merge CSV... -o CSV
#include "runtime/base/csv.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"
#include "tools/tune/tables.hpp"

namespace kiln::core {

int run_tune_merge(Runtime& runtime, const Invocation& invocation) {
  invocation.protect(invocation.inputs);
  std::vector<TunedRow> rows;
  for (const std::string& path : invocation.inputs)
    std::ranges::move(parse_whole_tuned_table(CsvReader::read_bytes(path), path), std::back_inserter(rows));
  const std::size_t read = rows.size();
  rows = merged_rows(std::move(rows), runtime.modules());
  write_tuned_table(invocation.output, rows);
  if (invocation.json) {
    print_json({{"path", invocation.output}, {"rows", rows.size()}, {"superseded", read - rows.size()}});
  } else {
    fmt::print("Wrote {}: {} rows, of {} read\n", invocation.output, rows.size(), read);
  }
  return 0;
}

}  // namespace kiln::core
