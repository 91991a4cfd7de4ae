#include "tools/tune/tables.hpp"
#include <unordered_map>
#include "runtime/base/csv.hpp"
#include "runtime/base/new_file.hpp"
#include "runtime/dispatch/operator.hpp"
#include "runtime/dispatch/shape_cells.hpp"

namespace kiln::core {
namespace {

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

}  // namespace

std::vector<TunedRow> specific_first(std::vector<TunedRow> rows) {
  std::array<std::vector<TunedRow>, 2> kinds;
  for (TunedRow& row : rows) kinds[row.multiprocessors == 0 ? 1 : 0].push_back(std::move(row));
  std::ranges::move(kinds[1], std::back_inserter(kinds[0]));
  return std::move(kinds[0]);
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
