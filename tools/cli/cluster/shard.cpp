// kiln cluster shard --shards N -- COMMAND, which each task of a job runs; and kiln cluster plan
#include <mutex>

#include "runtime/base/cores.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/warn.hpp"
#include "tools/cli/cluster/sharded_command.hpp"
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

std::string digest_of(const std::vector<WorkItem>& work) {
  FieldHasher hasher;
  hasher.add(KILN_VERSION);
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
    if (seconds_since_1970() - record_.updated < kSecondsBetweenWrites) return;
    try {
      ledger_.write(record_);
    } catch (const Error& error) {
      warn("{}", error.what());
    }
  }

  // The first is kept, and of that a line.
  void note(const std::string& problem) {
    const std::scoped_lock lock(mutex_);
    if (record_.problem.empty()) record_.problem = problem.substr(0, problem.find('\n'));
  }

  void end(const char* state) {
    const std::scoped_lock lock(mutex_);
    if (record_.has_ended()) return;
    record_.state = state;
    if (record_.is_done()) record_.done = record_.total;
    ledger_.write(record_);
  }

 private:
  const Ledger& ledger_;
  ShardRecord record_;
  std::mutex mutex_;
};

// A driver that is missing or broken would otherwise leave it tuning for the CPU.
void check_has_gpu(const ShardedCommand& command, const ClusterOptions& options) {
  if (!command.tunes() || options.gpu.empty() || !command.given.devices.empty()) return;
  if (device_named("").facts().target.backend == Backend::kCpu)
    fail(KILN_UNAVAILABLE, "this shard is for --gpu {}, but finds none; `kiln info` says why", options.gpu);
}

// The last to end does it, since Kubernetes has no step that follows a Job.
void collect_if_last(const Ledger& ledger, const JobIdentity& job, Registry& modules) {
  const auto is_over = [&](const Run& run) {
    return run.newest.job == job && std::ranges::all_of(run.shards, &ShardRecord::has_ended);
  };
  if (std::ranges::none_of(ledger.runs(), is_over)) return;
  if (const Collection collection = collect(ledger, modules); !collection.written.empty())
    warn("merged the shards into {}: {}", collection.written.native(), collection.contents);
}

int do_share(const ShardedCommand& command, const ClusterOptions& options, Shard shard, Logbook& logbook) {
  const std::vector<WorkItem> work = command.work();
  Invocation part = command.given;
  part.shard_text = fmt::format("{}/{}", shard.index, shard.count);
  part.whole_output = std::exchange(part.output, logbook.begin(digest_of(work), shard.items_in(work).size()));
  part.on_progress = [&](double fraction) { logbook.advance(fraction); };
  part.on_failure = [&](const std::string& problem) { logbook.note(problem); };
  check_has_gpu(command, options);
  if (part.jobs == 0) part.jobs = std::min(options.cpus, cores());
  return run_command(command.command, part) == 0 ? 0 : kShardFailed;
}

}  // namespace

int run_cluster_shard(Runtime& runtime, const Invocation& invocation) {
  catch_termination();
  const ClusterOptions& options = invocation.cluster;
  const ShardedCommand command(invocation);
  command.check_output();
  const unsigned index = index_from_scheduler(options);
  const Ledger ledger(command.given.output);
  const JobIdentity job{command.words, options.shards, options.gpu, options.id};
  Logbook logbook(
      ledger,
      {.job = job, .index = index, .submitted_by = options.submitted_by, .started = seconds_since_1970()});
  const LastAct say_so([&] { logbook.end("stopped"); });
  try {
    const int status = do_share(command, options, {index, options.shards}, logbook);
    logbook.end(status == 0 ? "done" : "failed");
    collect_if_last(ledger, job, runtime.modules());
    return status;
  } catch (const Error& error) {
    warn("{}", error.what());
    try {
      logbook.note(error.what());
      logbook.end("failed");
    } catch (const Error& another) {
      warn("{}", another.what());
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
