#include "runtime/tune/results.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/file_lock.hpp"
#include "runtime/base/json_text.hpp"
#include "runtime/base/new_file.hpp"
#include "runtime/base/outputs.hpp"
#include "runtime/base/text.hpp"
#include "runtime/tune/tables.hpp"
#include "runtime/tune/trial_json.hpp"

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

// Its first line may be one that a killed writer cut short.
bool is_a_journal(std::string_view text) {
  text = trimmed(text);
  return kLineStart.starts_with(text) ||
         text.substr(0, text.find('\n', kLineStart.size())).find("\"kiln_trials\"") != std::string_view::npos;
}

}  // namespace

Results::Results(const Module& module, Registry& modules, const std::string& table_path,
                 const std::string& merged_into)
    : module_(module), reader_(module) {
  for (std::size_t i = 0; i < reader_.facts().size(); ++i) {
    if (is_known_column(reader_.facts().name(i)))
      fail(KILN_INVALID_CONFIG, "{}: a tuned table has a column '{}' of its own; rename that", module.origin,
           reader_.facts().name(i));
  }
  if (table_path.empty()) return;
  table_ = output_path(table_path);
  journal_ = output_path(journal_path(table_path));
  TunedTable table = table_at(table_);
  notes_ = notes_on_unread(table, modules);
  read_rows(std::move(table));
  if (!merged_into.empty()) read_rows(table_at(merged_into)), read_journal(journal_path(merged_into));
  read_journal(journal_);
  append_to_journal("");  // an output that cannot be written is best known before the work
  const OutputLock lock(table_);
  // A shard that has no shapes still leaves a table to merge.
  NewFile empty(table_);
  empty.append(format_tuned_table({}));
  empty.publish_unless_present();
}

void Results::read_rows(TunedTable table) {
  for (TunedRow& row : table.rows) try {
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
  if (!is_a_journal(text))
    fail(KILN_INVALID_ARGUMENT, "{} is not a journal of trials in UTF-8; move it, or name another output",
         journal.native());
  for (std::size_t start = 0, end = 0, number = 1; start < text.size(); start = end + 1, ++number) try {
      end = std::min(text.find('\n', start), text.size());
      const std::string_view line = trimmed(std::string_view(text).substr(start, end - start));
      if (line.empty()) continue;
      const TrialJson entry = TrialJson::parse(line);
      if (entry.at("kiln_trials") != kJournalVersion) {
        fail(KILN_INVALID_ARGUMENT, "{} has format version {}, and this Kiln reads {}", journal.native(),
             json_text(entry.at("kiln_trials")), kJournalVersion);
      }
      if (entry.at("module") != module_.name) continue;
      const Trial trial = entry;
      earlier_trials_[entry.at("gpu").get<std::string>() + ' ' + entry.at("calls").get<std::string>()]
                     [trial.choice] = trial;
    } catch (const TrialJson::exception& error) {
      notes_.push_back(fmt::format("{}:{}: this trial is damaged, and is skipped: {}", journal.native(),
                                   number, error.what()));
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

// One write in append mode keeps lines whole by itself, but for NFS, which the lock covers.
void Results::append_to_journal(const std::string& line) {
  const std::scoped_lock among_threads(writing_);
  const FileLock lock(journal_, 0, FileLock::for_seconds(kLockSeconds));
  const int file = lock.file().get();
  const off_t end = lock.file() && ::fcntl(file, F_SETFL, O_APPEND) == 0 ? ::lseek(file, 0, SEEK_END) : -1;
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
  append_to_journal(json_text(entry) + '\n');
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
  const OutputLock lock(table_);
  const Stopwatch saving;
  std::vector<TunedRow> fresh = unsaved_;
  std::map<std::string, TunedRow*> by_subject;
  for (TunedRow& row : fresh) by_subject.emplace(subject_of(row), &row);
  TunedTable table = table_at(table_);
  std::erase_if(table.rows, [&](const TunedRow& row) {
    const auto successor = by_subject.find(subject_of(row));
    if (successor == by_subject.end()) return false;
    keep_comments(successor->second->comments, row.comments);
    return true;
  });
  std::ranges::move(fresh, std::back_inserter(table.rows));
  table.rows = specific_first(std::move(table.rows));
  write_file_atomically(table_, table.text());
  unsaved_.clear();
  next_save_ = stopwatch_.seconds() + (kRestPerSave * saving.seconds());
}

}  // namespace kiln::core
