// kiln cluster status OUTPUT, kiln cluster status --job NAME, kiln cluster collect OUTPUT
#include "runtime/base/process.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/units.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"
#include "tools/cluster/collect.hpp"
#include "tools/cluster/kubernetes.hpp"

namespace kiln::core {
namespace {

Report row_for(const ShardRecord& shard) {
  return {
      {"job", shard.job.name()},
      {"gpu", shard.job.gpu},
      {"shard", shard.index},
      {"state", shard.state},
      {"done", shard.done},
      {"of", shard.work.empty() ? Report() : Report(shard.total)},
      {"silent_for",
       shard.state == "running" ? Report(describe_duration(seconds_since_1970() - shard.updated)) : Report()},
      {"problem", shard.problem}};
}

void print_shards(const Run& run, bool only_missing) {
  const JobIdentity& job = run.newest.job;
  fmt::print("Job {}{}: {}\n", job.name(), job.gpu.empty() ? "" : ", on " + job.gpu, shell_text(job.command));
  Report rows = Report::array();
  for (const ShardRecord& shard : run.shards) {
    if (!only_missing || !shard.is_done()) rows.push_back(row_for(shard));
  }
  print_table(rows, {"shard", "state", "done", "of", "silent_for", "problem"});
}

int show_job(const Invocation& invocation) {
  const ClusterOptions& options = invocation.cluster;
  check_dns_name("--job", options.name);
  Words asking{"kubectl", "get", "job", options.name, "--output=json"};
  if (!options.name_space.empty()) asking.push_back("--namespace=" + options.name_space);
  const Process::Outcome outcome = Process(asking).wait();
  const Report job = Report::parse(outcome.out, nullptr, false);
  if (outcome.status != 0 || !job.contains("spec"))
    fail(KILN_IO_ERROR, "kubectl failed: {}", trimmed(outcome.err));
  const Report status = job.value("status", Report::object());
  std::string state = job["spec"].value("suspend", false) ? "queued" : "running";
  for (const Report& condition : status.value("conditions", Report::array())) {
    const std::string type = condition.value("type", "");
    if (condition.value("status", "") == "True" && (type == "Complete" || type == "Failed"))
      state = lower_case(type);
  }
  const Report row{{"job", options.name},
                   {"state", state},
                   {"indexes", job["spec"].value("completions", 1)},
                   {"running", status.value("active", 0)},
                   {"done", status.value("completedIndexes", "")},
                   {"failed", status.value("failedIndexes", "")}};
  if (invocation.json)
    print_json(row);
  else
    print_table(Report::array({row}), {"job", "state", "indexes", "running", "done", "failed"});
  return 0;
}

}  // namespace

int run_cluster_status(Runtime& /*runtime*/, const Invocation& invocation) {
  if (invocation.output.empty() == invocation.cluster.name.empty())
    fail(KILN_INVALID_ARGUMENT, "name the job's -o, or else a Kubernetes Job with --job");
  if (invocation.output.empty()) return show_job(invocation);
  if (!invocation.cluster.name_space.empty()) fail(KILN_INVALID_ARGUMENT, "--namespace is for --job");
  const std::vector<Run> runs = Ledger(invocation.output).runs();
  Report rows = Report::array();
  std::size_t done = 0;
  for (const Run& run : runs) {
    for (const ShardRecord& shard : run.shards) rows.push_back(row_for(shard));
    done += run.shards.size() - run.missing().size();
  }
  if (invocation.json) {
    print_json({{"shards", rows}, {"done", done}, {"complete", done == rows.size()}});
  } else {
    for (const Run& run : runs) print_shards(run, false);
    fmt::print("{} of {} shards are done.\n", done, rows.size());
  }
  return 0;
}

int run_cluster_collect(Runtime& runtime, const Invocation& invocation) {
  const Ledger ledger(invocation.output);
  const Collection collection = collect(ledger, runtime.modules());
  Report missing = Report::array();
  Words reruns;
  for (const Run& run : collection.runs) {
    for (const unsigned index : run.missing()) missing.push_back(row_for(run.shards[index]));
    if (!run.missing().empty()) reruns.push_back(run.rerun_command());
  }
  if (invocation.json) {
    print_json({{"complete", collection.is_complete()},
                {"written", collection.written.empty() ? Report() : Report(collection.written)},
                {"missing", missing},
                {"rerun", reruns}});
  } else {
    if (!collection.written.empty())
      fmt::print("Wrote {}: {}\n", collection.written.native(), collection.contents);
    for (const Run& run : collection.runs) {
      if (run.missing().empty()) continue;
      fmt::print("\nShards are missing. ");
      print_shards(run, true);
      fmt::print("To give the job up, delete {}. To run them again:\n{}\n",
                 ledger.folder_of(run.newest.job).native(), run.rerun_command());
    }
  }
  return collection.is_complete() ? 0 : kExitFailed;
}

}  // namespace kiln::core
