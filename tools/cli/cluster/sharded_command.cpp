#include "tools/cli/cluster/sharded_command.hpp"

#include "runtime/base/text.hpp"
#include "tools/cli/command_line.hpp"
#include "tools/tune/budget.hpp"

namespace kiln::core {

Words ShardedCommand::words_in(const Invocation& outer) {
  Words words = outer.passed_on;
  if (!words.empty() && words.front() == "kiln") words.erase(words.begin());
  if (words.empty())
    fail(KILN_INVALID_ARGUMENT, "give a command after --, such as: -- tune gemm --shapes s.csv -o t.csv");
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
  const Budget must_be_legal(given.budget);
}

void ShardedCommand::check_output() const {
  if (!fs::path(given.output).has_filename())
    fail(KILN_INVALID_ARGUMENT, "give {} a file to write with -o, or its results would be lost",
         words.front());
  given.protect(given.traces);
  given.protect(given.shape_lists);
}

std::vector<WorkItem> ShardedCommand::work() const {
  Runtime runtime(runtime_options_for(command, given));
  return tunes() ? tuning_work(runtime, given) : precompiling_work(runtime, given);
}

}  // namespace kiln::core
