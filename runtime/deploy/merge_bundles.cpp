#include "runtime/deploy/merge_bundles.hpp"

#include <algorithm>
#include <deque>
#include <map>

#include "runtime/base/error.hpp"
#include "runtime/base/outputs.hpp"
#include "runtime/base/units.hpp"
#include "runtime/base/warn.hpp"
#include "runtime/store/entry_metadata.hpp"

namespace kiln::core {
namespace {

// What was just built wins, since building again is how an entry is mended or given another compiler.
void keep_other_kernels(const Bundle& earlier, BundleWriter& kernels) {
  earlier.for_each_slot([&](const Bundle::Slot& slot) {
    if (kernels.has(slot.key)) return;
    try {
      earlier.entry_in(slot);
    } catch (const Error& error) {
      fail(error.status(), "{}; build that kernel too, or delete the bundle", error.what());
    }
    kernels.add(earlier, slot);
  });
}

// Either compiler's binary will do, but one of two from different headers is out of date.
void check_same_headers(const Bundle& earlier, const Bundle& later, const Bundle::Slot& slot) {
  const std::optional<Entry> theirs = earlier.find(slot.key);
  if (!theirs) return;
  const std::string ours = later.entry_in(slot).metadata;
  const std::string header = first_disagreement(dependencies_in(theirs->metadata), dependencies_in(ours));
  if (!header.empty())
    fail(KILN_INVALID_ARGUMENT,
         "{} and {} have a kernel of {} from different versions of {}; precompile the older again",
         earlier.path(), later.path(), summary_in(ours).module, header);
}

std::size_t count_changes(const std::vector<TunedRow>& rows, const std::vector<TunedRow>& earlier) {
  std::map<std::string, const Overrides*> choices;
  for (const TunedRow& row : earlier) choices.emplace(row.subject(), &row.choice);
  return std::ranges::count_if(rows, [&](const TunedRow& row) {
    const auto known = choices.find(row.subject());
    return known == choices.end() || *known->second != row.choice;
  });
}

}  // namespace

std::string MergedBundle::describe() const {
  return fmt::format("{} kernels{}, {} tuned rows, {}", entries,
                     kept > 0 ? fmt::format(" ({} kept from before)", kept) : "", tuned_rows,
                     describe_size(bytes));
}

Report MergedBundle::report() const {
  return {{"path", path}, {"entries", entries}, {"kept", kept}, {"tuned_rows", tuned_rows}, {"bytes", bytes}};
}

std::optional<Bundle> bundle_at(const std::string& output) {
  check_replaces_only(output, "a bundle", [](std::string_view start) {
    return start.starts_with(bundle_format::bytes_of(bundle_format::kMagic));
  });
  const std::optional<InputFile> file = InputFile::open(output);
  if (!file || file->size() == 0) return std::nullopt;
  try {
    Bundle bundle(output);
    bundle.tuned_rows();
    return bundle;
  } catch (const Error& error) {
    fail(KILN_INVALID_ARGUMENT, "{}\nNothing can be added to it: delete it, or name another output",
         error.what());
  }
}

MergedBundle add_to_bundle(BundleWriter& kernels, std::vector<TunedRow> rows, const std::string& output) {
  const std::size_t fresh = kernels.size();
  const std::optional<Bundle> earlier = bundle_at(output);
  if (earlier) {
    keep_other_kernels(*earlier, kernels);
    std::vector<TunedRow> older = TunedTable::parse_whole(earlier->tuned_rows(), output).rows;
    if (const std::size_t changes = kernels.size() > fresh ? count_changes(rows, older) : 0; changes > 0) {
      warn(
          "{} tuned rows are new to {}, and may select other kernels for its earlier calls; `kiln bundle "
          "check` "
          "says whether it has them",
          changes, output);
    }
    std::ranges::move(older, std::back_inserter(rows));
  }
  rows = canonical_rows(std::move(rows));
  const std::size_t count = rows.size();
  return {output, kernels.size(), kernels.size() - fresh, count,
          kernels.write(output, count == 0 ? "" : format_tuned_table(std::move(rows)))};
}

MergedBundle merge_bundles(const std::vector<std::string>& inputs, const std::string& output) {
  std::deque<Bundle> bundles;
  BundleWriter merged;
  std::vector<TunedRow> rows;
  std::map<std::string, std::size_t> first_on_subject;
  std::map<Digest, std::pair<const Bundle*, decltype(Bundle::Slot().entry.checksum)>> first_with_key;
  for (const std::string& path : inputs) {
    const Bundle& bundle = bundles.emplace_back(path);
    bundle.for_each_slot([&](const Bundle::Slot& slot) {
      const auto [first, is_new] = first_with_key.try_emplace(slot.key, &bundle, slot.entry.checksum);
      if (!is_new && first->second.second != slot.entry.checksum)
        check_same_headers(*first->second.first, bundle, slot);
    });
    merged.add(bundle);
    TunedTable table = TunedTable::parse_whole(bundle.tuned_rows(), path);
    for (TunedRow& row : table.rows) {
      const auto [first, is_new] = first_on_subject.emplace(row.subject(), rows.size());
      if (is_new) {
        rows.push_back(std::move(row));
      } else if (rows[first->second].choice != row.choice) {
        warn("the tuned rows {} and {} disagree; the first is kept", rows[first->second].place, row.place);
      }
    }
  }
  return add_to_bundle(merged, std::move(rows), output);
}

}  // namespace kiln::core
