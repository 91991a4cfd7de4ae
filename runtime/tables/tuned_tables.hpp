#pragma once

#include "cache/bundle.hpp"
#include "runtime/base/mutex.hpp"
#include "runtime/base/settings.hpp"
#include "runtime/tables/tuned_csv.hpp"

namespace kiln::core {

std::span<const EmbeddedFile> embedded_tables();  // configs/tuned/<module>.csv

// Every tuned row that a runtime knows. The first on a shape wins: KILN_TUNED's in order, then the bundles',
// and last the shipped ones. What cannot be read costs one warning, never a call. Thread-safe.
class TunedTables {
 public:
  using Rows = std::vector<const TunedRow*>;

  TunedTables(const Settings& settings, std::span<const Bundle> bundles);

  // After the other bundles' rows. Only before the first use.
  void add(const Bundle& bundle);

  // The modules that KILN_TUNED's tables name, each with the place of its first row.
  const std::map<std::string, std::string>& modules_named() const { return modules_named_; }

  // Each gives rows for any GPU, which live as long as the tables. A module's own come before those of the
  // one that it extends.
  Rows given_rows(const Module& module) const;
  Rows all_rows(const Module& module);
  // Only the lines that have those cells are parsed, so that a first call does not pay for the whole table.
  Rows shipped_rows(const Module& module, const Assignments& cells = {});

 private:
  std::map<std::string, std::vector<TunedRow>> given_;  // by module
  std::map<std::string, std::string> modules_named_;
  Mutex mutex_;
  std::map<std::pair<std::string_view, Assignments>, std::vector<TunedRow>> shipped_;
};

// Logs the first of the messages, and says how many more there are.
void warn_of_skipped_rows(const std::vector<std::string>& problems);

}  // namespace kiln::core
