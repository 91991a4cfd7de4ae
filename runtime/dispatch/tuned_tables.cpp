#include "runtime/dispatch/tuned_tables.hpp"

#include <algorithm>

#include "runtime/base/csv.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

constexpr std::string_view kSkipping = "skipping a tuned row: ";

void warn_of_first(std::string_view opening, const std::vector<std::string>& problems) {
  if (problems.empty()) return;
  log(LogLevel::kWarn,
      fmt::format("{}{}{}", opening, problems.front(),
                  problems.size() > 1 ? fmt::format(" (and {} more)", problems.size() - 1) : ""));
}

// A row for sm_90a is not stale just because plain sm_90 lacks its variant.
bool needs_more_features(const Module& module, const TunedRow& row, const Target& target) {
  const Variant* variant = find_named(module.variants, row.choice.variant);
  return variant != nullptr && variant->serves(row.target) && !variant->serves(target);
}

std::vector<TunedRow> rows_or_warning(const std::string& origin, TunedRow::Source source,
                                      const std::function<std::string()>& read,
                                      std::string_view if_absent = {}) try {
  TunedTable table = TunedTable::parse(read(), origin);
  warn_of_first(kSkipping, table.bad_rows);
  warn_of_first("", table.notes);
  for (TunedRow& row : table.rows) row.source = source;
  return std::move(table.rows);
} catch (const Error& error) {
  log(LogLevel::kWarn, fmt::format("skipping a tuned table: {}{}", error.what(),
                                   error.status() == KILN_NOT_FOUND ? if_absent : ""));
  return {};
}

}  // namespace

TunedTables::TunedTables(const Settings& settings, std::span<const Bundle> bundles) {
  for (const std::string& path : split(settings.tuned.value, ':')) {
    const auto read = [&] { return CsvReader::read_bytes(path); };
    for (TunedRow& row :
         rows_or_warning(path, TunedRow::Source::kTable, read, settings.tuned.colon_advice())) {
      modules_named_.try_emplace(row.module, row.place);
      given_[row.module].push_back(std::move(row));
    }
  }
  for (const Bundle& bundle : bundles) add(bundle);
}

void TunedTables::add(const Bundle& bundle) {
  for (TunedRow& row :
       rows_or_warning(bundle.path(), TunedRow::Source::kBundle, [&] { return bundle.tuned_rows(); }))
    given_[row.module].push_back(std::move(row));
}

// They were measured on the built-in module, not on a user's of the same name.
const std::vector<TunedRow>& TunedTables::shipped_rows(const Module& module) {
  const std::scoped_lock lock(mutex_);
  const auto [rows, is_new] = shipped_.try_emplace(module.name);
  const auto tables = embedded_tables();
  const EmbeddedFile* table =
      is_new && module.origin == kBuiltIn ? find_named(tables, module.name + ".csv") : nullptr;
  if (table != nullptr)
    rows->second = rows_or_warning(fmt::format("built-in {}", table->name), TunedRow::Source::kShipped,
                                   [&] { return std::string(table->text); });
  return rows->second;
}

std::vector<const TunedRow*> TunedTables::rows_of(const Module& module) {
  std::vector<const TunedRow*> rows;
  if (const auto given = given_.find(module.name); given != given_.end()) {
    for (const TunedRow& row : given->second) rows.push_back(&row);
  }
  for (const TunedRow& row : shipped_rows(module)) rows.push_back(&row);
  return rows;
}

// A bundle's rows were looked over when it was built, and it has the defaults for GPUs that they leave out.
void TunedTables::warn_of_own_rows(const Module& module, const Target& target, int multiprocessors) {
  if (!modules_named_.contains(module.name)) return;
  std::vector<const TunedRow*> own = rows_of(module);
  std::erase_if(own, [](const TunedRow* row) { return row->source != TunedRow::Source::kTable; });
  if (noted_.insert(&module).second) {
    for (const std::string& note : RowReader(module).notes_on(own)) log(LogLevel::kWarn, note);
  }
  if (multiprocessors == 0 ||
      std::ranges::any_of(own, [&](const TunedRow* row) { return row->is_for(target, multiprocessors); }))
    return;
  const TunedRow& first = *own.front();
  log(LogLevel::kWarn,
      fmt::format("no tuned row for {} is for this {} with {} multiprocessors; {} is for {} with {}",
                  module.name, target.name, multiprocessors, first.place, first.target.name,
                  first.multiprocessors != 0 ? std::to_string(first.multiprocessors) : "any number"));
}

const std::vector<TunedChoice>& TunedTables::select(const Module& module, const Target& target,
                                                    int multiprocessors) {
  const std::scoped_lock one_at_a_time(selecting_);
  const std::tuple place(&module, target.name, multiprocessors);
  if (const auto known = selections_.find(place); known != selections_.end()) return known->second;
  const RowReader reader(module);
  std::multimap<std::vector<std::int64_t>, TunedChoice> by_key;  // equal keys stay in order
  std::vector<std::string> skipped;
  for (const TunedRow* row : rows_of(module)) {
    if (!row->is_for(target, multiprocessors)) continue;
    try {
      if (needs_more_features(module, *row, target)) continue;
      TunedChoice choice = reader.choice_from(*row, target);
      std::vector<std::int64_t> key = choice.key;
      by_key.emplace(std::move(key), std::move(choice));
    } catch (const Error& error) {
      skipped.push_back(fmt::format("{}: {}", row->place, error.what()));
    }
  }
  warn_of_first(kSkipping, skipped);
  warn_of_own_rows(module, target, multiprocessors);
  std::vector<TunedChoice> selection;
  selection.reserve(by_key.size());
  for (auto& [key, choice] : by_key) selection.push_back(std::move(choice));
  const std::scoped_lock whole_across_a_fork(mutex_);
  return selections_.emplace(place, std::move(selection)).first->second;
}

std::span<const TunedChoice> TunedTables::select(const Module& module, const Target& target,
                                                 int multiprocessors, const std::vector<std::int64_t>& key) {
  const std::vector<TunedChoice>& all = select(module, target, multiprocessors);
  return {std::ranges::lower_bound(all, key, {}, &TunedChoice::key),
          std::ranges::upper_bound(all, key, {}, &TunedChoice::key)};
}

}  // namespace kiln::core
