// Joining tuned tables, and adding to them.
#pragma once

#include "runtime/base/files.hpp"
#include "runtime/module/registry.hpp"
#include "runtime/tables/tuned_csv.hpp"

namespace kiln::core {

// What a user should hear of, though it stops nothing.
using Notes = std::vector<std::string>;

// What an output already holds; nothing if it is absent. Throws unless writing it again would keep it all.
TunedTable table_at(const fs::path& output);

// Names the lines and columns that dispatch would not read, and the modules that are not at hand.
Notes notes_on_unread(const TunedTable& table, Registry& modules);

// Adds the lines of `more`, unless they are there already.
void keep_comments(std::string& comments, const std::string& more);

// The earlier row wins, so those for any number of multiprocessors go last.
std::vector<TunedRow> specific_first(std::vector<TunedRow> rows);

// A row for each subject: the one with the lowest time that is known, else the first. Where their module is
// at hand, rows may spell a shape differently, and a stale one never wins. The `older` rows only fill gaps.
// A row that gives way to another choice is noted, and its comments go to the winner.
std::vector<TunedRow> merged_rows(std::vector<TunedRow> rows, Registry& modules, Notes& notes,
                                  std::vector<TunedRow> older = {});

}  // namespace kiln::core
