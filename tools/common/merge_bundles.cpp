#include "tools/common/merge_bundles.hpp"

#include <deque>

#include "cache/bundle_writer.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/units.hpp"
#include "runtime/dispatch/tuned_csv.hpp"
#include "tools/common/warn.hpp"

namespace kiln::core {

std::string MergedBundle::describe() const {
  return fmt::format("{} kernels, {} tuned rows, {}", entries, tuned_rows, describe_size(bytes));
}

MergedBundle merge_bundles(const std::vector<std::string>& inputs, const std::string& output) {
  std::deque<Bundle> bundles;
  BundleWriter merged;
  std::vector<TunedRow> rows;
  std::map<std::string, std::size_t> first_on_subject;
  for (const std::string& path : inputs) {
    const Bundle& bundle = bundles.emplace_back(path);
    merged.add(bundle);
    for (TunedRow& row : parse_whole_tuned_table(bundle.tuned_rows(), path)) {
      const auto [first, is_new] = first_on_subject.emplace(row.subject(), rows.size());
      if (is_new) {
        rows.push_back(std::move(row));
      } else if (rows[first->second].choice != row.choice) {
        warn("the tuned rows {} and {} disagree; the first is kept", rows[first->second].place, row.place);
      }
    }
  }
  rows = canonical_rows(std::move(rows));
  return {merged.size(), rows.size(), merged.write(output, rows.empty() ? "" : format_tuned_table(rows))};
}

}  // namespace kiln::core
