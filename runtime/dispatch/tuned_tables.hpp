#pragma once

#include <set>

#include "cache/bundle.hpp"
#include "runtime/base/mutex.hpp"
#include "runtime/base/settings.hpp"
#include "runtime/dispatch/row_reader.hpp"

namespace kiln::core {

std::span<const EmbeddedFile> embedded_tables();  // configs/tuned/<module>.csv

// Every tuned row that a runtime knows. The first on a shape wins: KILN_TUNED's in order, then the bundles',
// and last the shipped ones. What cannot be used costs one warning, never a call. Thread-safe.
class TunedTables {
 public:
  TunedTables(const Settings& settings, std::span<const Bundle> bundles);

  // After the other bundles' rows. Only before the first use.
  void add(const Bundle& bundle);

  // The modules that KILN_TUNED's tables name, each with the place of its first row.
  const std::map<std::string, std::string>& modules_named() const { return modules_named_; }

  // For any GPU.
  std::vector<const TunedRow*> rows_of(const Module& module);

  // `multiprocessors` is 0 for a GPU that has a number which no row names.
  const std::vector<TunedChoice>& select(const Module& module, const Target& target, int multiprocessors);

  // Only those with that key, so that a table with many keys is not read through for each.
  std::span<const TunedChoice> select(const Module& module, const Target& target, int multiprocessors,
                                      const std::vector<std::int64_t>& key);

 private:
  void warn_of_own_rows(const Module& module, const Target& target, int multiprocessors);
  const std::vector<TunedRow>& shipped_rows(const Module& module);

  std::map<std::string, std::vector<TunedRow>> given_;  // by module
  std::map<std::string, std::string> modules_named_;
  SlowMutex selecting_;
  std::set<const Module*> noted_;
  Mutex mutex_;
  std::map<std::string, std::vector<TunedRow>> shipped_;
  std::map<std::tuple<const Module*, std::string, int>, std::vector<TunedChoice>> selections_;
};

}  // namespace kiln::core
