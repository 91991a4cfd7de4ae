// kiln cache stats
#include "cache/usage.hpp"
#include "runtime/base/units.hpp"
#include "tools/cli/cache/stored.hpp"

namespace kiln::core {
namespace {

struct Tally {
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;
};

}  // namespace

int run_cache_stats(Runtime& runtime, const Invocation& invocation) {
  Tally total;
  std::uint64_t damaged = 0;
  std::map<std::pair<std::string, std::string>, Tally> groups;
  for_each_stored(runtime, invocation, {}, [&](const Stored& stored) {
    const Report summary = summary_or_problem(stored);
    const auto count_in = [&](Tally& tally) { ++tally.entries, tally.bytes += stored.file.bytes; };
    count_in(total);
    if (summary.contains("problem")) {
      ++damaged;
    } else {
      count_in(groups[{summary["module"], summary["target"]}]);
    }
  });

  Report report{
      {"path", invocation.bundle}, {"entries", total.entries}, {"bytes", total.bytes}, {"damaged", damaged}};
  std::string more;
  std::string history;
  if (invocation.bundle.empty()) {
    const std::uint64_t limit = runtime.settings().cache_max_bytes;
    report["path"] = runtime.store().cache().folder().root();
    report["max_bytes"] = limit != 0 ? Report(limit) : Report();
    more = limit != 0 ? " of at most " + describe_size(limit) : "";
    const Usage usage = usage_of(runtime.store().cache().folder());
    report.update({{"hits", usage.hits}, {"misses", usage.misses}});
    history = fmt::format("; {} hits and {} misses", usage.hits, usage.misses);
  } else {
    report["tuned_rows"] =
        parse_tuned_table(Bundle(invocation.bundle).tuned_rows(), invocation.bundle, [](const std::string&) {
        }).size();
    more = fmt::format(", {} tuned rows", plain_text(report["tuned_rows"]));
  }
  std::vector<std::vector<std::string>> lines{{"module", "target", "entries", "size"}};
  report["groups"] = Report::array();
  for (const auto& [group, tally] : groups) {
    report["groups"].push_back({{"module", group.first},
                                {"target", group.second},
                                {"entries", tally.entries},
                                {"bytes", tally.bytes}});
    lines.push_back({group.first, group.second, std::to_string(tally.entries), describe_size(tally.bytes)});
  }
  if (invocation.json) {
    print_json(report);
    return 0;
  }
  fmt::print("{}: {} entries, {}{}, {} damaged{}\n\n", plain_text(report["path"]), total.entries,
             describe_size(total.bytes), more, damaged, history);
  print_lines(lines, {false, false, true, true});
  return 0;
}

}  // namespace kiln::core
