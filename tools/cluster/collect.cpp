#include "tools/cluster/collect.hpp"

#include "cache/bundle.hpp"
#include "runtime/base/csv.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/new_file.hpp"
#include "runtime/base/outputs.hpp"
#include "runtime/base/warn.hpp"
#include "runtime/deploy/merge_bundles.hpp"
#include "runtime/tune/tables.hpp"

namespace kiln::core {
namespace {

// Calls `read(path)` for the result of each shard that is done, or that has begun if `takes_unfinished`.
template <class Read>
void read_results(const Ledger& ledger, Run& run, bool takes_unfinished, const Read& read) {
  for (ShardRecord& shard : run.shards) try {
      if (shard.is_done() || (takes_unfinished && !shard.work.empty())) read(ledger.result_of(shard));
    } catch (const Error& error) {
      if (shard.is_done()) shard.state = "failed", shard.problem = error.what();
    }
}

// A shard's table is merged once, or it would undo what has been tuned since. A file beside it says so.
void collect_rows(const Ledger& ledger, Registry& modules, Collection& collection) {
  const fs::path& table = ledger.output();
  const bool before = fs::exists(table);
  TunedTable whole = table_at(table);
  std::vector<TunedRow>& rows = whole.rows;
  std::map<fs::path, std::string> receipts;
  std::size_t fresh = 0;
  for (Run& run : collection.runs) {
    std::vector<TunedRow> of_run;
    read_results(ledger, run, true, [&](const fs::path& path) {
      const std::string text = CsvReader::read_bytes(path), digest = Digest::of(text).hex();
      const fs::path receipt = path.native() + ".merged";
      if (before && read_file(receipt, kMaxCsvBytes) == digest) return;
      TunedTable part = TunedTable::parse_whole(text, path);
      std::ranges::move(part.rows, std::back_inserter(of_run));
      receipts[receipt] = digest;
    });
    fresh += of_run.size();
    Notes notes;
    if (!of_run.empty()) rows = merged_rows(std::move(of_run), modules, notes, std::move(rows));
    warn_of_each(notes);
  }
  if (!before && fresh == 0 && !collection.is_complete()) return;
  if (!before || fresh > 0) write_file_atomically(table, whole.text());
  for (const auto& [receipt, digest] : receipts) write_file_atomically(receipt, digest);
  collection.written = table;
  collection.contents = fmt::format("{} rows, {} of them new", rows.size(), fresh);
}

void collect_kernels(const Ledger& ledger, Collection& collection) {
  std::vector<std::string> bundles;
  read_results(ledger, collection.runs.back(), false, [&](const fs::path& path) {
    const Bundle bundle(path);
    bundle.tuned_rows();
    bundle.for_each_slot([&](const Bundle::Slot& slot) { bundle.entry_in(slot); });
    bundles.push_back(path);
  });
  if (bundles.empty()) return;
  const fs::path partial = ledger.output().native() + ".partial";
  // It holds only what shards left, perhaps those of an earlier job.
  if (const std::optional<InputFile> left = InputFile::open(partial); left && Bundle::is_one(*left))
    fs::remove(partial);
  collection.written = collection.is_complete() ? ledger.output() : partial;
  collection.contents = merge_bundles(bundles, collection.written).describe();
}

}  // namespace

bool Collection::is_complete() const {
  return std::ranges::all_of(runs, [](const Run& run) { return run.missing().empty(); });
}

Collection collect(const Ledger& ledger, Registry& modules) {
  std::optional<OutputLock> lock;
  if (ledger.exists()) lock.emplace(ledger.output());
  Collection collection{ledger.runs()};
  if (collection.runs.back().newest.job.tunes())
    collect_rows(ledger, modules, collection);
  else
    collect_kernels(ledger, collection);
  return collection;
}

}  // namespace kiln::core
