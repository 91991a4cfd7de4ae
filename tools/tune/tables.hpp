// Joining and writing tuned tables.
#pragma once

#include "runtime/base/files.hpp"
#include "runtime/dispatch/tuned_csv.hpp"
#include "runtime/module/registry.hpp"

namespace kiln::core {

// The earlier row wins, so those for any number of multiprocessors go last.
std::vector<TunedRow> specific_first(std::vector<TunedRow> rows);

// Whole or not at all. Throws for a table that would be past the limits of reading.
void write_tuned_table(const fs::path& path, const std::vector<TunedRow>& rows);

// A row for each subject: the one with the lowest time that is known, else the first. Where their module is
// at hand, rows may spell a shape differently, and a stale one never wins. The `older` rows only fill gaps.
std::vector<TunedRow> merged_rows(std::vector<TunedRow> rows, Registry& modules,
                                  std::vector<TunedRow> older = {});

}  // namespace kiln::core
