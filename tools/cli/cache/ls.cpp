// kiln cache ls
#include "runtime/base/json_text.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/units.hpp"
#include "runtime/base/warn.hpp"
#include "tools/cli/cache/stored.hpp"

namespace kiln::core {
namespace {

// Plain text, since a cache may have hundreds of thousands.
struct Row {
  std::string key;
  CacheFile file;
  std::string module;
  std::string variant;
  std::string target;
  std::string constants;  // as JSON
  std::string problem;
};

// The largest and the most recently used come first.
void sort_rows(std::vector<Row>& rows, const Invocation& invocation) {
  const std::string& by = invocation.sort;
  std::ranges::sort(rows, [&](const Row& a, const Row& b) {
    if (by == "size") return std::tie(b.file.bytes, a.key) < std::tie(a.file.bytes, b.key);
    if (by == "age") return std::tie(b.file.last_used, a.key) < std::tie(a.file.last_used, b.key);
    if (by == "module") return std::tie(a.module, a.target, a.key) < std::tie(b.module, b.target, b.key);
    if (by == "target") return std::tie(a.target, a.module, a.key) < std::tie(b.target, b.module, b.key);
    return a.key < b.key;
  });
  if (invocation.reverse) std::ranges::reverse(rows);
}

void print_as_json(const std::vector<Row>& rows) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Report() : Report(text); };
  const double now = seconds_since_1970();
  fmt::print("[");
  for (const Row& row : rows) {
    Report object{{"key", row.key},
                  {"module", or_null(row.module)},
                  {"variant", or_null(row.variant)},
                  {"target", or_null(row.target)},
                  {"path", row.file.path},
                  {"bytes", row.file.bytes},
                  {"age_seconds", static_cast<std::int64_t>(now - row.file.last_used)},
                  {"constants", Report::parse(row.constants)}};
    if (!row.problem.empty()) object["problem"] = row.problem;
    fmt::print("{}\n  {}", &row == rows.data() ? "" : ",", json_text(object));
  }
  fmt::print("{}]\n", rows.empty() ? "" : "\n");
}

void print_as_table(std::vector<Row> rows) {
  const double now = seconds_since_1970();
  std::vector<std::vector<std::string>> lines{
      {"key", "module", "variant", "target", "size", "age", "constants"}};
  for (Row& each : rows) {
    const Row row = std::move(each);
    lines.push_back({row.key, row.problem.empty() ? row.module : "(damaged)", row.variant, row.target,
                     describe_size(row.file.bytes), describe_duration(now - row.file.last_used),
                     plain_text(Report::parse(row.constants))});
  }
  print_lines(lines, {false, false, false, false, true, true, false});
}

}  // namespace

int run_cache_ls(Runtime& runtime, const Invocation& invocation) {
  const Filter filter(invocation);
  std::vector<Row> rows;
  for_each_stored(runtime, invocation, {}, [&](const Stored& stored) {
    const Report summary = summary_or_problem(stored);
    if (!filter.passes(stored, summary)) return;
    rows.push_back({stored.key, stored.file, summary.value("module", ""), summary.value("variant", ""),
                    summary.value("target", ""), summary.value("constants", Report()).dump(),
                    summary.value("problem", "")});
    if (!rows.back().problem.empty()) warn("{}", rows.back().problem);
  });
  sort_rows(rows, invocation);
  if (invocation.json) {
    print_as_json(rows);
  } else {
    print_as_table(std::move(rows));
  }
  return 0;
}

}  // namespace kiln::core
