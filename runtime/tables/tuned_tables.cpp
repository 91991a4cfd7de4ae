#include "runtime/tables/tuned_tables.hpp"

#include <algorithm>

#include "runtime/base/csv.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

void warn_of_first(std::string_view opening, const std::vector<std::string>& problems) {
  if (problems.empty()) return;
  log(LogLevel::kWarn,
      fmt::format("{}{}{}", opening, problems.front(),
                  problems.size() > 1 ? fmt::format(" (and {} more)", problems.size() - 1) : ""));
}

std::vector<TunedRow> rows_or_warning(const std::string& origin, TunedRow::Source source,
                                      const std::function<std::string()>& read,
                                      std::string_view if_absent = {}) try {
  TunedTable table = TunedTable::parse(read(), origin);
  warn_of_skipped_rows(table.bad_rows);
  warn_of_first("", table.notes);
  for (TunedRow& row : table.rows) row.source = source;
  return std::move(table.rows);
} catch (const Error& error) {
  log(LogLevel::kWarn, fmt::format("skipping a tuned table: {}{}", error.what(),
                                   error.status() == KILN_NOT_FOUND ? if_absent : ""));
  return {};
}

TunedTables::Rows addresses_of(const std::vector<TunedRow>& rows) {
  TunedTables::Rows addresses(rows.size());
  std::ranges::transform(rows, addresses.begin(), [](const TunedRow& row) { return &row; });
  return addresses;
}

std::string_view cell_in(std::string_view line, std::size_t column) {
  for (; column > 0; --column) line.remove_prefix(line.find(',') + 1);
  return line.substr(0, line.find(','));
}

// A shipped table has one header and no quotes. The other lines are left blank, so that rows keep their
// numbers.
std::string lines_with(const Assignments& cells, std::string_view table) {
  const std::vector<std::string> header = split(table.substr(0, table.find('\n')), ',');
  std::vector<std::pair<std::size_t, std::string_view>> wanted;
  for (const auto& [name, cell] : cells) {
    if (const auto column = std::ranges::find(header, name); column != header.end())
      wanted.emplace_back(column - header.begin(), cell);
  }
  std::string kept;
  for (std::size_t start = 0, end = 0; start < table.size(); start = end + 1) {
    end = std::min(table.find('\n', start), table.size());
    const std::string_view line = table.substr(start, end - start);
    const auto has = [&](const auto& each) { return cell_in(line, each.first) == each.second; };
    if (start == 0 || std::ranges::all_of(wanted, has)) kept += line;
    kept += '\n';
  }
  return kept;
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

TunedTables::Rows TunedTables::given_rows(const Module& module) const {
  const auto given = given_.find(module.name);
  Rows rows = given != given_.end() ? addresses_of(given->second) : Rows();
  if (module.rows_from != nullptr) std::ranges::copy(given_rows(*module.rows_from), std::back_inserter(rows));
  return rows;
}

TunedTables::Rows TunedTables::all_rows(const Module& module) {
  Rows rows = given_rows(module);
  std::ranges::copy(shipped_rows(module), std::back_inserter(rows));
  return rows;
}

// They were measured on the built-in module, not on a user's of the same name.
TunedTables::Rows TunedTables::shipped_rows(const Module& module, const Assignments& cells) {
  if (module.rows_from != nullptr && module.origin != kBuiltIn) return shipped_rows(*module.rows_from, cells);
  const auto tables = embedded_tables();
  const EmbeddedFile* table = module.origin == kBuiltIn ? find_named(tables, module.name + ".csv") : nullptr;
  if (table == nullptr) return {};
  const std::scoped_lock lock(mutex_);
  const auto [rows, is_new] = shipped_.try_emplace({table->name, cells});
  if (is_new)
    rows->second = rows_or_warning(fmt::format("built-in {}", table->name), TunedRow::Source::kShipped,
                                   [&] { return lines_with(cells, table->text); });
  return addresses_of(rows->second);
}

void warn_of_skipped_rows(const std::vector<std::string>& problems) {
  warn_of_first("skipping a tuned row: ", problems);
}

}  // namespace kiln::core
