#include "tools/cluster/slurm.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/shard.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

// Slurm may send a warning up to a minute early, so a short job makes do with the SIGTERM at its limit.
constexpr std::int64_t kShortestWarned = 600;

// A directive is not a shell's text, and cannot quote everything.
std::string plain(std::string_view option, const std::string& value) {
  check_form(option, value, "[A-Za-z0-9_][A-Za-z0-9_.,+@-]*", 128, "letters, digits, '_', '.' and '-'");
  return value;
}

// What the merge needs as well.
Words site_options(const ClusterOptions& options) {
  Words words;
  if (!options.partition.empty()) words.push_back("--partition=" + plain("--partition", options.partition));
  if (!options.account.empty()) words.push_back("--account=" + plain("--account", options.account));
  return words;
}

Words directives_for(const Job& job, const std::string& name) {
  const ClusterOptions& options = job.options;
  const std::string limit = job.at_once < job.indexes.size() ? fmt::format("%{}", job.at_once) : "";
  Words words{"--job-name=" + name,
              "--array=" + describe_indexes(job.indexes) + limit,
              fmt::format("--cpus-per-task={}", options.cpus),
              "--requeue",
              "--output=kiln-%A_%a.out",
              "--open-mode=append"};
  if (!options.gpu.empty())
    words.push_back(options.gpu == "any" || options.gpu == "1"
                        ? "--gpus-per-node=1"
                        : fmt::format("--gpus-per-node={}:1", plain("--gpu", options.gpu)));
  if (!options.memory.empty()) words.push_back(fmt::format("--mem={}M", mebibytes_in(options.memory)));
  const std::int64_t seconds = most_seconds_in(options);
  if (seconds != 0) {
    const std::int64_t minutes = (seconds + 59) / 60;
    words.push_back(fmt::format("--time={}:{:02}:00", minutes / 60, minutes % 60));
  }
  if (seconds >= kShortestWarned) words.emplace_back("--signal=B:TERM@120");
  std::ranges::move(site_options(options), std::back_inserter(words));
  return words;
}

std::string merge_submission(const Job& job, const std::string& name, const Words& collecting) {
  Words words = site_options(job.options);
  words.insert(words.begin(),
               {"sbatch", "--parsable", "--job-name=" + name + "-collect", "--output=kiln-%j.out"});
  return fmt::format("{} --dependency=\"afterany:${{array%%;*}}\" \\\n    --wrap={}", shell_text(words),
                     shell_text({shell_text(collecting)}));
}

}  // namespace

std::string slurm_script(const Job& job, const fs::path& kiln, const fs::path& folder,
                         const std::string& output) {
  const std::string name = job.options.name.empty() ? job.default_name() : plain("--name", job.options.name);
  Words lines{"#!/bin/sh"};
  for (const std::string& directive : directives_for(job, name)) lines.push_back("#SBATCH " + directive);
  lines.insert(lines.end(), {"", "# Run this file with sh to submit it.",
                             R"([ -f "$0" ] || { echo "save this script to a file first" >&2; exit 2; })",
                             "script=$(realpath -- \"$0\")", shell_text({"cd", folder}) + " || exit"});
  for (const auto& [variable, value] : job.variables)
    lines.push_back(shell_text({"export", fmt::format("{}={}", variable, value)}));
  lines.insert(lines.end(), {"if [ -z \"${SLURM_ARRAY_TASK_ID-}\" ]; then",
                             "  array=$(sbatch --parsable \"$script\") || exit", "  echo \"$array\""});
  if (!output.empty())
    lines.push_back("  " + merge_submission(job, name, {kiln, "cluster", "collect", folder / output}));
  lines.insert(lines.end(), {"  exit", "fi", "exec " + shell_text(job.task_words(kiln, false)), ""});
  return join(lines, "\n");
}

}  // namespace kiln::core
