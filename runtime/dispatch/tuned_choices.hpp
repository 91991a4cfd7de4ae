#pragma once

#include <set>

#include "runtime/dispatch/row_reader.hpp"
#include "runtime/tables/tuned_tables.hpp"

namespace kiln::core {

// The tuned rows that apply to a kind of device, in their modules' terms. A row that cannot be used costs one
// warning, never a call. Thread-safe.
class TunedChoices {
 public:
  using Choices = std::vector<const TunedChoice*>;

  explicit TunedChoices(TunedTables& tables) : tables_(tables) {}

  // Those of KILN_TUNED and the bundles, in the order of their keys. `multiprocessors` is 0 for a GPU that
  // has a number which no row names.
  const std::vector<TunedChoice>& given(const Module& module, const Target& target, int multiprocessors);

  // Those that have the call's key, shipped ones too. They live as long as this object.
  Choices for_key_of(const Frame& call, const Module& module, const Target& target, int multiprocessors);

 private:
  // The last part is empty for the given rows, and otherwise has the cells that shipped ones were picked by.
  using Selection = std::tuple<const Module*, std::string, int, std::optional<Assignments>>;

  const std::vector<TunedChoice>& select(const Selection& selection, const Target& target);
  void warn_of_own_rows(const Module& module, const Target& target, int multiprocessors);

  TunedTables& tables_;
  SlowMutex selecting_;
  std::set<const Module*> noted_;
  Mutex mutex_;
  std::map<Selection, std::vector<TunedChoice>> selections_;
};

}  // namespace kiln::core
