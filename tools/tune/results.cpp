#include "tools/tune/results.hpp"

#include <unistd.h>

#include "runtime/base/csv.hpp"
#include "runtime/base/file_lock.hpp"
#include "runtime/base/new_file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/shape_cells.hpp"
#include "tools/tune/trial_json.hpp"

namespace kiln::core {
namespace {

constexpr int kJournalVersion = 1;
constexpr std::string_view kLineStart = R"({"kiln_trials":)";
constexpr double kLockSeconds = 30;

std::string gpu_name(const Target& target, int multiprocessors) {
  return fmt::format("{}/{}", target.processor, multiprocessors);
}

std::string calls_of(const Shape& shape) {
  std::vector<std::string> calls;
  for (const Assignments& call : shape.calls()) calls.push_back(describe(call));
  return join(calls, "; ");
}

std::string timed_on(const Target& target, int multiprocessors, const Assignments& facts) {
  return gpu_name(target, multiprocessors) + ' ' + describe(facts);
}

// The earlier row wins, so those for any number of multiprocessors go last.
std::vector<TunedRow> specific_first(std::vector<TunedRow> rows) {
  std::array<std::vector<TunedRow>, 2> kinds;
  for (TunedRow& row : rows) kinds[row.multiprocessors == 0 ? 1 : 0].push_back(std::move(row));
  std::ranges::move(kinds[1], std::back_inserter(kinds[0]));
  return std::move(kinds[0]);
}

// A library that this host lacks may be on the one that the table is for.
bool is_stale(const Module& module, const TunedRow& row) try {
  row.choice.check(module);
  if (!module.variant_named(row.choice.variant).is_library()) RowReader(module).choice_from(row, row.target);
  return false;
} catch (const Error&) {
  return true;
}

const Module* module_if_any(Registry& modules, const std::string& name) try {
  return &modules.find(name);
} catch (const Error&) {
  return nullptr;
}

// Puts the row's shape as the module does. Returns its subject, less the columns that are only remarks.
std::string respell(const Module& module, TunedRow& row) try {
  TunedRow bare = row;
  bare.shape.clear();
  for (auto& [column, cell] : row.shape) {
    const std::string symbol = symbol_for_column(module, column);
    if (symbol.empty()) continue;
    cell = value_in_cell(module, symbol, cell);
    column = symbol;
    bare.shape.emplace_back(column, cell);
  }
  return bare.subject();
} catch (const Error&) {
  return row.subject();
}

std::vector<TunedRow> read_table(const fs::path& table) try {
  return parse_whole_tuned_table(read_file(table, kMaxCsvBytes).value_or(""), table);
} catch (const Error& error) {
  fail(error.status(), "{}\nThe output is left as it is: mend it, or name another", error.what());
}

}  // namespace

Results::Results(const Module& module, const std::string& table_path, const std::string& merged_into)
    : module_(module), reader_(module) {
  for (std::size_t i = 0; i < reader_.facts().size(); ++i) {
    if (is_known_column(reader_.facts().name(i)))
      fail(KILN_INVALID_CONFIG, "{}: a tuned table has a column '{}' of its own; rename that", module.origin,
           reader_.facts().name(i));
  }
  if (table_path.empty()) return;
  table_ = output_path(table_path);
  journal_ = output_path(journal_path(table_path));
  read_rows(table_);
  if (!merged_into.empty()) read_rows(output_path(merged_into)), read_journal(journal_path(merged_into));
  read_journal(journal_);
  append_to_journal("");  // an output that cannot be written is best known before the work
  // A shard that has no shapes still leaves a table to merge.
  NewFile empty(table_);
  empty.append(format_tuned_table({}));
  empty.publish_unless_present();
}

void Results::read_rows(const fs::path& table) {
  for (TunedRow& row : read_table(table)) try {
      if (row.module != module_.name) continue;
      reader_.choice_from(row, row.target);
      Frame call;
      reader_.shape_of(row, call);
      std::string timed = timed_on(row.target, row.multiprocessors, reader_.facts().describe(call));
      earlier_rows_.emplace(std::move(timed), std::move(row));
    } catch (const Error&) {
      continue;  // its shape will be tuned again
    }
}

// The same however the row spells its shape. Empty for another module's, or one that this module no longer
// has.
std::string Results::subject_of(const TunedRow& row) const try {
  if (row.module != module_.name) return {};
  Frame call;
  reader_.shape_of(row, call);
  return gpu_name(row.target, row.multiprocessors) + ' ' +
         served_calls(module_, reader_.facts().describe(call), call);
} catch (const Error&) {
  return {};
}

// A line that a killed writer cut short costs one trial.
void Results::read_journal(const fs::path& journal) {
  const std::string text = read_file(journal, kMaxJournalBytes).value_or("");
  if (const std::string_view start = trimmed(text).substr(0, kLineStart.size());
      !kLineStart.starts_with(start))
    fail(KILN_INVALID_ARGUMENT, "{} is not a journal of trials; move it, or name another output",
         journal.native());
  for (const std::string& line : split(text, '\n')) try {
      const TrialJson entry = TrialJson::parse(line);
      if (entry.at("kiln_trials") != kJournalVersion) {
        fail(KILN_INVALID_ARGUMENT, "{} has format version {}, and this Kiln reads {}", journal.native(),
             one_line(entry.at("kiln_trials")), kJournalVersion);
      }
      if (entry.at("module") != module_.name) continue;
      const Trial trial = entry;
      earlier_trials_[entry.at("gpu").get<std::string>() + ' ' + entry.at("calls").get<std::string>()]
                     [trial.choice] = trial;
    } catch (const TrialJson::exception&) {
      continue;
    }
}

const TunedRow* Results::earlier_row(const DeviceFacts& device, const Shape& shape) const {
  const auto found = earlier_rows_.find(timed_on(device.target, device.multiprocessors, shape.facts));
  return found != earlier_rows_.end() ? &found->second : nullptr;
}

std::map<Overrides, Trial> Results::earlier_trials(const DeviceFacts& device, const Shape& shape) const {
  const auto found =
      earlier_trials_.find(gpu_name(device.target, device.multiprocessors) + ' ' + calls_of(shape));
  return found != earlier_trials_.end() ? found->second : std::map<Overrides, Trial>();
}

void Results::append_to_journal(const std::string& line) {
  const std::scoped_lock among_threads(writing_);
  const FileLock lock(journal_, 0, FileLock::for_seconds(kLockSeconds));
  const int file = lock.file().get();
  const off_t end = lock.file() ? ::lseek(file, 0, SEEK_END) : -1;
  char last = '\n';
  if (end > 0 && ::pread(file, &last, 1, end - 1) != 1) last = '\0';
  if (end < 0 || !write_all(lock.file(), (last == '\n' ? "" : "\n") + line))
    fail(KILN_IO_ERROR, "cannot write {}: {}", journal_.native(), describe_errno(errno));
}

void Results::add_trial(const DeviceFacts& device, const Shape& shape, const Trial& trial) {
  if (journal_.empty()) return;
  TrialJson entry{{"kiln_trials", kJournalVersion},
                  {"module", module_.name},
                  {"gpu", gpu_name(device.target, device.multiprocessors)},
                  {"calls", calls_of(shape)}};
  entry.update(TrialJson(trial));
  append_to_journal(one_line(entry) + '\n');
  save_if_due();
}

void Results::add_row(const TunedRow& row) {
  if (table_.empty()) return;
  {
    const std::scoped_lock among_threads(writing_);
    unsaved_.push_back(row);
  }
  save_if_due();
}

void Results::save_if_due() {
  if (stopwatch_.seconds() >= next_save_) save();
}

// The table is read again, since another process may have added to it.
void Results::save() {
  constexpr double kRestPerSave = 10;
  const std::scoped_lock among_threads(writing_);
  if (unsaved_.empty()) return;
  const FileLock lock(journal_, 0, FileLock::for_seconds(kLockSeconds));
  const Stopwatch saving;
  std::set<std::string> subjects;
  for (const TunedRow& row : unsaved_) subjects.insert(subject_of(row));
  std::vector<TunedRow> rows = read_table(table_);
  std::erase_if(rows, [&](const TunedRow& row) { return subjects.contains(subject_of(row)); });
  std::ranges::copy(unsaved_, std::back_inserter(rows));
  write_tuned_table(table_, specific_first(std::move(rows)));
  unsaved_.clear();
  next_save_ = stopwatch_.seconds() + (kRestPerSave * saving.seconds());
}

void write_tuned_table(const fs::path& path, const std::vector<TunedRow>& rows) {
  const std::string text = format_tuned_table(rows);
  const std::size_t columns = std::ranges::count(text.substr(0, text.find('\n')), ',') + 1;
  if (rows.size() > kMaxCsvRows || text.size() > kMaxCsvBytes || columns > kMaxCsvColumns) {
    fail(KILN_INVALID_ARGUMENT,
         "{} would have {} rows, {} columns and {} bytes; the limits are {}, {} and {}", path.native(),
         rows.size(), columns, text.size(), kMaxCsvRows, kMaxCsvColumns, kMaxCsvBytes);
  }
  write_file_atomically(path, text);
}

std::vector<TunedRow> merged_rows(std::vector<TunedRow> rows, Registry& modules,
                                  std::vector<TunedRow> older) {
  const std::size_t newer = rows.size();
  std::ranges::move(older, std::back_inserter(rows));
  std::map<std::string, const Module*> at_hand;
  std::vector<TunedRow> kept;
  std::unordered_map<std::string, std::size_t> places;
  for (std::size_t seen = 0; TunedRow & row : rows) {
    const bool is_older = seen++ >= newer;
    const auto [module, is_unseen] = at_hand.try_emplace(row.module);
    if (is_unseen) module->second = module_if_any(modules, row.module);
    const auto [place, is_new] = places.try_emplace(
        module->second != nullptr ? respell(*module->second, row) : row.subject(), kept.size());
    if (is_new) {
      kept.push_back(std::move(row));
      continue;
    }
    if (is_older) continue;
    const auto standing = [known = module->second](const TunedRow& each) {
      return std::tuple(known != nullptr && is_stale(*known, each), each.us == 0, each.us);
    };
    if (TunedRow& rival = kept[place->second]; standing(row) < standing(rival)) rival = std::move(row);
  }
  return canonical_rows(specific_first(std::move(kept)));
}

}  // namespace kiln::core
