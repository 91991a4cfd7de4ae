#include "runtime/tune/tables.hpp"

#include <algorithm>
#include <unordered_map>

#include "runtime/base/csv.hpp"
#include "runtime/base/new_file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/operator.hpp"
#include "runtime/tables/shape_cells.hpp"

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

struct AtHand {
  const Module& module;
  RowReader reader;
};

std::optional<AtHand> module_if_any(Registry& modules, const std::string& name) try {
  const Module& module = modules.find(name);
  return AtHand{module, RowReader(module)};
} catch (const Error&) {
  return std::nullopt;
}

// Puts the row's shape as the module does. Returns its subject, with the types and dimensions that it leaves
// to their defaults, and less the columns that are only remarks.
std::string respell(const AtHand& known, TunedRow& row) try {
  const Module& module = known.module;
  Frame call;
  TunedRow bare = row;
  bare.shape = known.reader.shape_of(row, call).call;
  for (auto& [column, cell] : row.shape) {
    const std::string symbol = symbol_for_column(module, column);
    if (!symbol.empty()) std::tie(column, cell) = std::pair(symbol, *assigned(bare.shape, symbol));
  }
  for (const TypeVariable& type : module.types) {
    if (assigned(bare.shape, type.name) == nullptr)
      bare.shape.emplace_back(type.name, dtype_with_id(call[type.slot]).name);
  }
  return bare.subject();
} catch (const Error&) {
  return row.subject();
}

}  // namespace

TunedTable table_at(const fs::path& output) try {
  return TunedTable::parse_whole(read_file(output_path(output), kMaxCsvBytes).value_or(""), output);
} catch (const Error& error) {
  fail(error.status(), "{}\nThe output is left as it is: mend it, or name another", error.what());
}

Notes notes_on_unread(const TunedTable& table, Registry& modules) {
  std::vector<std::string> notes = table.notes;
  std::map<std::string, std::vector<const TunedRow*>> by_module;
  for (const TunedRow& row : table.rows) by_module[row.module].push_back(&row);
  for (const auto& [name, rows] : by_module) try {
      const RowReader reader(modules.find(name));
      std::ranges::move(reader.notes_on(rows), std::back_inserter(notes));
      for (const TunedRow* row : rows) try {
          Frame call;
          reader.shape_of(*row, call);
        } catch (const Error& error) {
          notes.push_back(fmt::format("{}: kept, though it serves no call: {}", row->place, error.what()));
        }
    } catch (const Error& error) {
      notes.push_back(
          fmt::format("{}: kept as it is: {}", rows.front()->place, split(error.what(), '\n').front()));
    }
  return notes;
}

void keep_comments(std::string& comments, const std::string& more) {
  if (!more.empty() && ('\n' + comments).find('\n' + more) == std::string::npos) comments += more;
}

std::vector<TunedRow> specific_first(std::vector<TunedRow> rows) {
  std::array<std::vector<TunedRow>, 2> kinds;
  for (TunedRow& row : rows) kinds[row.multiprocessors == 0 ? 1 : 0].push_back(std::move(row));
  std::ranges::move(kinds[1], std::back_inserter(kinds[0]));
  return std::move(kinds[0]);
}

std::vector<TunedRow> merged_rows(std::vector<TunedRow> rows, Registry& modules, Notes& notes,
                                  std::vector<TunedRow> older) {
  const std::size_t newer = rows.size();
  std::ranges::move(older, std::back_inserter(rows));
  std::map<std::string, std::optional<AtHand>> at_hand;
  std::vector<TunedRow> kept;
  std::unordered_map<std::string, std::size_t> places;
  for (std::size_t seen = 0; TunedRow & row : rows) {
    const bool is_older = seen++ >= newer;
    if (!at_hand.contains(row.module)) at_hand.emplace(row.module, module_if_any(modules, row.module));
    const std::optional<AtHand>& known = at_hand.at(row.module);
    const auto [place, is_new] =
        places.try_emplace(known ? respell(*known, row) : row.subject(), kept.size());
    if (is_new) {
      kept.push_back(std::move(row));
      continue;
    }
    const auto standing = [&](const TunedRow& each) {
      return std::tuple(known && is_stale(known->module, each), each.us == 0, each.us);
    };
    TunedRow& winner = kept[place->second];
    if (!is_older && standing(row) < standing(winner)) std::swap(row, winner);
    keep_comments(winner.comments, row.comments);
    if (row.choice != winner.choice)
      notes.push_back(fmt::format("{} gives way to {}", row.place, winner.place));
  }
  return canonical_rows(specific_first(std::move(kept)));
}

}  // namespace kiln::core
