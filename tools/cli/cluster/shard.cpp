// kiln cluster shard --shards N -- COMMAND, which each task of a job runs; and kiln cluster plan
#include <mutex>

#include "runtime/base/cores.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"
#include "tools/cli/cluster/sharded_command.hpp"
#include "tools/cli/command_line.hpp"
#include "tools/cli/output.hpp"
#include "tools/cluster/collect.hpp"
#include "tools/cluster/job.hpp"
#include "tools/common/termination.hpp"

namespace kiln::core {
namespace {

// The number of shards is never taken from there: Slurm counts only the tasks of a rerun.
unsigned index_from_scheduler(const ClusterOptions& options) {
  for (const char* variable : {"JOB_COMPLETION_INDEX", "SLURM_ARRAY_TASK_ID"}) {
    const std::string text = environment(variable);
    if (text.empty()) continue;
    const std::vector<unsigned> indexes = indexes_for(options);
    const auto place = parse_number<std::size_t>(text);
    if (!place || *place >= indexes.size())
      fail(KILN_INVALID_ARGUMENT, "{} is '{}', and this job's go from 0 to {}", variable, text,
           indexes.size() - 1);
    return indexes[*place];
  }
  fail(KILN_INVALID_ARGUMENT,
       "a shard's index comes from JOB_COMPLETION_INDEX or SLURM_ARRAY_TASK_ID, and neither is set");
}

std::string digest_of(const Words& command, const std::vector<WorkItem>& work) {
  FieldHasher hasher;
  hasher.add(KILN_VERSION).add(shell_text(command));
  for (const WorkItem& item : work) hasher.add(item.name).add(fmt::format("{}", item.seconds));
  return hasher.digest().hex().substr(0, 12);
}

// A shard's record, kept up to date from any thread.
class Logbook {
 public:
  Logbook(const Ledger& ledger, ShardRecord record) : ledger_(ledger), record_(std::move(record)) {}

  // Returns where the result goes.
  fs::path begin(std::string work, std::size_t items) {
    const std::scoped_lock lock(mutex_);
    record_.work = std::move(work), record_.total = items, record_.state = "running";
    ledger_.write(record_);
    return ledger_.result_of(record_);
  }

  // Progress is not worth failing for, nor a write to a shared disk at every step.
  void advance(double fraction) {
    constexpr double kSecondsBetweenWrites = 5;
    const std::scoped_lock lock(mutex_);
    record_.done = static_cast<std::size_t>((fraction * static_cast<double>(record_.total)) + 1e-6);
    if (time_of_day() - record_.updated < kSecondsBetweenWrites) return;
    try {
      ledger_.write(record_);
    } catch (const Error& error) {
      fmt::print(stderr, "kiln: {}\n", error.what());
    }
  }

  void end(const char* state, std::string problem = {}) {
    const std::scoped_lock lock(mutex_);
    if (record_.is_done()) return;
    record_.state = state, record_.problem = std::move(problem);
    if (record_.is_done()) record_.done = record_.total;
    ledger_.write(record_);
  }

 private:
  const Ledger& ledger_;
  ShardRecord record_;
  std::mutex mutex_;
};

int do_share(const ShardedCommand& command, const ClusterOptions& options, Shard shard, Logbook& logbook) {
  const std::vector<WorkItem> work = command.work();
  Invocation part = command.given;
  part.shard_text = fmt::format("{}/{}", shard.index, shard.count);
  part.whole_output =
      std::exchange(part.output, logbook.begin(digest_of(command.words, work), shard.items_in(work).size()));
  part.on_progress = [&](double fraction) { logbook.advance(fraction); };
  if (part.jobs == 0) part.jobs = std::min(options.cpus, cores());
  return run_command(command.command, part) == 0 ? 0 : kShardFailed;
}

}  // namespace

int run_cluster_shard(Runtime& runtime, const Invocation& invocation) {
  catch_termination();
  const ClusterOptions& options = invocation.cluster;
  const ShardedCommand command(invocation);
  command.check_output();
  if (!options.gpu.empty()) check_form("--gpu", options.gpu, "[^/]+", 128, "a name with no slash");
  const unsigned index = index_from_scheduler(options);
  const Ledger ledger(command.given.output);
  Logbook logbook(ledger, {.index = index,
                           .count = options.shards,
                           .gpu = options.gpu,
                           .command = command.words,
                           .submitted_by = options.submitted_by,
                           .started = time_of_day()});
  const LastAct say_so([&] { logbook.end("stopped", "it was sent SIGTERM"); });
  try {
    if (do_share(command, options, {index, options.shards}, logbook) != 0) {
      logbook.end("failed", fmt::format("some of its {} failed; its log says why",
                                        command.tunes() ? "shapes" : "kernels"));
      return kShardFailed;
    }
    logbook.end("done");
    // The last to finish merges, since Kubernetes has no step that follows a Job.
    const auto is_finished = [&](const Run& run) {
      return run.newest.gpu == options.gpu && run.missing().empty();
    };
    if (std::ranges::any_of(ledger.runs(), is_finished)) {
      const Collection collection = collect(ledger, runtime.modules());
      fmt::print(stderr, "kiln: merged the shards into {}: {}\n", collection.written.native(),
                 collection.contents);
    }
    return 0;
  } catch (const Error& error) {
    fmt::print(stderr, "kiln: {}\n", error.what());
    try {
      logbook.end("failed", error.what());
    } catch (const Error& another) {
      fmt::print(stderr, "kiln: {}\n", another.what());
    }
    return exit_status_for(error) == kExitBadInput ? kShardHadBadInput : kShardHadPassingTrouble;
  }
}

int run_cluster_plan(Runtime& /*runtime*/, const Invocation& invocation) {
  const std::vector<WorkItem> work = ShardedCommand(invocation).work();
  const unsigned count = invocation.cluster.shards;
  std::vector<std::size_t> items(count);
  std::vector<double> seconds(count);
  double total = 0;
  for (std::size_t item = 0; const std::size_t shard : deal_out(work, count)) {
    ++items[shard];
    seconds[shard] += work[item].seconds;
    total += work[item++].seconds;
  }
  Report rows = Report::array();
  for (unsigned shard = 0; shard < count; ++shard)
    rows.push_back({{"shard", shard}, {"items", items[shard]}, {"estimated_seconds", seconds[shard]}});
  const double largest = total > 0 ? std::ranges::max(seconds) * count / total : 1;
  if (invocation.json) {
    print_json({{"shards", rows}, {"largest_over_mean", largest}});
  } else {
    print_table(rows, {"shard", "items", "estimated_seconds"});
    fmt::print("The largest is {:.2f} times the mean.\n", largest);
  }
  return 0;
}

}  // namespace kiln::core
