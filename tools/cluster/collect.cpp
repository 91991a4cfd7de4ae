#include "tools/cluster/collect.hpp"

#include "runtime/base/csv.hpp"
#include "runtime/base/file_lock.hpp"
#include "runtime/base/new_file.hpp"
#include "tools/common/merge_bundles.hpp"
#include "tools/tune/results.hpp"

namespace kiln::core {
namespace {

constexpr double kLockSeconds = 300;

// Calls `read(path)` for the result of each shard that is done, or that has begun if `takes_unfinished`.
template <class Read>
void read_results(const Ledger& ledger, std::vector<Run>& runs, bool takes_unfinished, const Read& read) {
  for (Run& run : runs) {
    for (ShardRecord& shard : run.shards) try {
        if (shard.is_done() || (takes_unfinished && !shard.work.empty())) read(ledger.result_of(shard));
      } catch (const Error& error) {
        if (shard.is_done()) shard.state = "failed", shard.problem = error.what();
      }
  }
}

void collect_rows(const Ledger& ledger, Registry& modules, Collection& collection) {
  std::vector<TunedRow> rows;
  read_results(ledger, collection.runs, true, [&](const fs::path& path) {
    std::ranges::move(parse_whole_tuned_table(CsvReader::read_bytes(path), path), std::back_inserter(rows));
  });
  if (rows.empty() && !collection.is_complete()) return;
  const fs::path& table = ledger.output();
  const std::size_t found = rows.size();
  rows =
      merged_rows(std::move(rows), modules,
                  parse_whole_tuned_table(read_file(output_path(table), kMaxCsvBytes).value_or(""), table));
  write_tuned_table(table, rows);
  collection.written = table;
  collection.contents = fmt::format("{} rows, {} from the shards", rows.size(), found);
}

void collect_kernels(const Ledger& ledger, Collection& collection) {
  std::vector<std::string> bundles;
  read_results(ledger, collection.runs, false, [&](const fs::path& path) {
    const Bundle bundle(path);
    bundle.tuned_rows();
    bundle.for_each_slot([&](const Bundle::Slot& slot) { bundle.entry_in(slot); });
    bundles.push_back(path);
  });
  if (bundles.empty()) return;
  const fs::path partial = ledger.output().native() + ".partial";
  collection.written = collection.is_complete() ? ledger.output() : partial;
  collection.contents = merge_bundles(bundles, collection.written).describe();
  if (std::error_code ignored; collection.is_complete()) fs::remove(partial, ignored);
}

}  // namespace

bool Collection::is_complete() const {
  return std::ranges::all_of(runs, [](const Run& run) { return run.missing().empty(); });
}

Collection collect(const Ledger& ledger, Registry& modules) {
  const FileLock lock(ledger.lock_path(), 0, FileLock::for_seconds(kLockSeconds));
  Collection collection{ledger.runs()};
  if (collection.runs.front().newest.command.front() == "tune")
    collect_rows(ledger, modules, collection);
  else
    collect_kernels(ledger, collection);
  return collection;
}

}  // namespace kiln::core
