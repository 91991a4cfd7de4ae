// What tuning leaves on disk: a tuned table, and beside it a journal of every trial.
#pragma once

#include "runtime/base/stopwatch.hpp"
#include "runtime/dispatch/operator.hpp"
#include "runtime/module/registry.hpp"
#include "runtime/tune/shapes.hpp"
#include "runtime/tune/trial.hpp"

namespace kiln::core {

constexpr std::size_t kMaxJournalBytes = std::size_t{1} << 30;

// Any number of threads and processes may add to one table.
class Results {
 public:
  // With no path, nothing is kept. Throws if what is there is no whole table or journal, or cannot be
  // written. What is in the table that this one will be `merged_into` counts as known too.
  Results(const Module& module, Registry& modules, const std::string& table_path,
          const std::string& merged_into = {});

  static std::string journal_path(const std::string& table_path) { return table_path + ".trials"; }

  // On what could not be read of the table and the journal.
  const std::vector<std::string>& notes() const { return notes_; }

  // From earlier runs: the row, if it still applies, and the latest trial of each candidate.
  const TunedRow* earlier_row(const DeviceFacts& device, const Shape& shape) const;
  std::map<Overrides, Trial> earlier_trials(const DeviceFacts& device, const Shape& shape) const;

  void add_trial(const DeviceFacts& device, const Shape& shape, const Trial& trial);

  // In place of any on its shape and GPU.
  // The table is rewritten whole, so a long one waits for several.
  void add_row(const TunedRow& row);
  void save();

 private:
  void save_if_due();
  void read_rows(TunedTable table);
  std::string subject_of(const TunedRow& row) const;
  void read_journal(const fs::path& journal);
  void append_to_journal(const std::string& line);

  const Module& module_;
  RowReader reader_;
  std::vector<std::string> notes_;
  fs::path table_;
  fs::path journal_;
  std::map<std::string, TunedRow> earlier_rows_;
  std::map<std::string, std::map<Overrides, Trial>> earlier_trials_;
  std::mutex writing_;
  std::vector<TunedRow> unsaved_;
  Stopwatch stopwatch_;
  std::atomic<double> next_save_ = 0;
};

}  // namespace kiln::core
