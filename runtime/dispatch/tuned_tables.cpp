#include "runtime/dispatch/tuned_tables.hpp"

#include "runtime/base/csv.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

void warn_of_skipped(const std::vector<std::string>& problems) {
  if (problems.empty()) return;
  log(LogLevel::kWarn,
      fmt::format("skipping a tuned row: {}{}", problems.front(),
                  problems.size() > 1 ? fmt::format(" (and {} more)", problems.size() - 1) : ""));
}

// A row for sm_90a is not stale just because plain sm_90 lacks its variant.
bool needs_more_features(const Module& module, const TunedRow& row, const Target& target) {
  const Variant* variant = find_named(module.variants, row.choice.variant);
  return variant != nullptr && variant->serves(row.target) && !variant->serves(target);
}

std::vector<TunedRow> rows_or_warning(const std::string& origin, const std::function<std::string()>& read,
                                      std::string_view if_absent = {}) try {
  std::vector<std::string> problems;
  std::vector<TunedRow> rows =
      parse_tuned_table(read(), origin, [&](const std::string& problem) { problems.push_back(problem); });
  warn_of_skipped(problems);
  return rows;
} catch (const Error& error) {
  log(LogLevel::kWarn, fmt::format("skipping a tuned table: {}{}", error.what(),
                                   error.status() == KILN_NOT_FOUND ? if_absent : ""));
  return {};
}

}  // namespace

TunedTables::TunedTables(const Settings& settings, std::span<const Bundle> bundles) {
  const auto add = [&](std::vector<TunedRow> rows) {
    for (TunedRow& row : rows) given_[row.module].push_back(std::move(row));
  };
  for (const std::string& path : split(settings.tuned.value, ':'))
    add(rows_or_warning(path, [&] { return CsvReader::read_bytes(path); }, settings.tuned.colon_advice()));
  for (const Bundle& bundle : bundles)
    add(rows_or_warning(bundle.path(), [&] { return bundle.tuned_rows(); }));
}

// They were measured on the built-in module, not on a user's of the same name.
const std::vector<TunedRow>& TunedTables::shipped_rows(const Module& module) {
  const std::scoped_lock lock(mutex_);
  const auto [rows, is_new] = shipped_.try_emplace(module.name);
  const auto tables = embedded_tables();
  const EmbeddedFile* table =
      is_new && module.origin == kBuiltIn ? find_named(tables, module.name + ".csv") : nullptr;
  if (table != nullptr)
    rows->second = rows_or_warning(fmt::format("{}{}", kShippedPrefix, table->name),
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

const std::vector<TunedChoice>& TunedTables::select(const Module& module, const Target& target,
                                                    int multiprocessors) {
  const std::scoped_lock one_at_a_time(selecting_);
  const std::tuple place(&module, target.name, multiprocessors);
  if (const auto known = selections_.find(place); known != selections_.end()) return known->second;
  const RowReader reader(module);
  std::vector<TunedChoice> selection;
  std::vector<std::string> skipped;
  for (const TunedRow* row : rows_of(module)) {
    if (!row->is_for(target, multiprocessors)) continue;
    try {
      if (needs_more_features(module, *row, target)) continue;
      selection.push_back(reader.choice_from(*row, target));
    } catch (const Error& error) {
      skipped.push_back(fmt::format("{}: {}", row->place, error.what()));
    }
  }
  warn_of_skipped(skipped);
  const auto given = given_.find(module.name);
  if (multiprocessors != 0 && given != given_.end() &&
      std::ranges::none_of(given->second,
                           [&](const TunedRow& row) { return row.is_for(target, multiprocessors); })) {
    const TunedRow& first = given->second.front();
    log(LogLevel::kWarn,
        fmt::format("no tuned row for {} is for this {} with {} multiprocessors; {} is for {} with {}",
                    module.name, target.name, multiprocessors, first.place, first.target.name,
                    first.multiprocessors != 0 ? std::to_string(first.multiprocessors) : "any number"));
  }
  const std::scoped_lock whole_across_a_fork(mutex_);
  return selections_.emplace(place, std::move(selection)).first->second;
}

}  // namespace kiln::core
