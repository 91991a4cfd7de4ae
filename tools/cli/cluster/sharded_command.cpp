#include "tools/cli/cluster/sharded_command.hpp"

#include "runtime/base/text.hpp"
#include "runtime/tune/budget.hpp"
#include "tools/cli/command_line.hpp"

namespace kiln::core {

namespace {

// Those that need no module to be known for wrong.
void check_values_in(const Invocation& given) {
  const Budget budget(given.budget);
  given.timeout_seconds();
  sweeps_in(given.assignments());
  given.overrides();
  for (const std::string& arch : given.archs) {
    if (trimmed(arch) != "native") Target::parse(std::string(trimmed(arch)));
  }
}

}  // namespace

Words ShardedCommand::words_in(const Invocation& outer) {
  Words words = outer.passed_on;
  const bool names_kiln = !words.empty() && fs::path(words.front()).filename() == "kiln";
  if (names_kiln) words.erase(words.begin());
  if (!words.empty() && words.front() == "--json") std::ranges::rotate(words, words.begin() + 1);
  if (words.empty())
    fail(KILN_INVALID_ARGUMENT, "give a command after --, such as: -- tune gemm --shapes s.csv -o t.csv");
  if ((names_kiln || words.front().starts_with('-')) && !is_a_command(words.front()))
    fail(KILN_INVALID_ARGUMENT, "kiln has no command '{}'", words.front());
  return words;
}

bool ShardedCommand::can_be(const Words& words) {
  return words.front() == "precompile" ||
         (words.front() == "tune" && (words.size() == 1 || words[1] != "merge"));
}

ShardedCommand::ShardedCommand(const Invocation& outer) : words(words_in(outer)) {
  if (can_be(words)) command = parse_command_line(words, given);
  if (command != run_tune && command != run_precompile)
    fail(KILN_INVALID_ARGUMENT, "only tune and precompile have work to share out");
  if (tunes() && given.module.empty()) fail(KILN_INVALID_ARGUMENT, "name a module to tune");
  if (!given.shard_text.empty())
    fail(KILN_INVALID_ARGUMENT, "leave out --shard: each takes its own from the scheduler");
  if (!given.report.empty())
    fail(KILN_INVALID_ARGUMENT, "leave out --report, which each shard would overwrite");
  if (given.dry_run) fail(KILN_INVALID_ARGUMENT, "leave out --dry-run; `kiln cluster plan` shows the shards");
  check_values_in(given);
}

void ShardedCommand::check_output() const {
  if (!fs::path(given.output).has_filename())
    fail(KILN_INVALID_ARGUMENT, "give {} a file to write with -o, or its results would be lost",
         words.front());
  given.protect(given.traces);
  given.protect(given.shape_lists);
  if (!tunes()) given.protect(split(environment("KILN_TUNED"), ':'));
}

std::vector<WorkItem> ShardedCommand::work() const {
  Runtime runtime(runtime_options_for(command, given));
  return tunes() ? tuning_work(runtime, given) : precompiling_work(runtime, given);
}

}  // namespace kiln::core
