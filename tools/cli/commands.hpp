#pragma once

#include <string>
#include <vector>

#include "runtime/dispatch/runtime.hpp"
#include "tools/cluster/options.hpp"
#include "tools/common/shard.hpp"

namespace kiln::core {

// The command line, whichever command it was for.
struct Invocation {
  bool json = false;
  std::string module;
  std::vector<std::string> modules;
  std::string device;
  std::string arch;
  std::vector<std::string> archs;
  std::string variant;
  std::vector<std::string> settings;  // NAME=VALUE
  std::vector<std::string> params;    // NAME=VALUE
  std::string input;
  std::vector<std::string> inputs;
  std::string output;
  std::vector<std::string> traces;
  std::string shard_text;
  unsigned jobs = 0;
  unsigned ranks = 0;

  std::vector<std::string> devices;
  std::vector<std::string> shape_lists;
  std::string budget;
  std::string timeout;
  std::string report;
  unsigned seed = 0;
  bool retune = false;
  bool no_libraries = false;

  std::string bundle;
  std::string key;
  std::string target;
  std::string sort = "key";
  bool reverse = false;
  std::string older_than;
  std::string max_size;
  bool dry_run = false;
  bool repair = false;
  bool check = false;
  bool disassemble = false;

  Words words;      // as they were given, up to the -- of cluster or complete
  Words passed_on;  // after it
  ClusterOptions cluster;

  // For a shard of a cluster's job: what its `output` is part of, and who hears the fraction that is done,
  // and of each failure.
  std::string whole_output;
  std::function<void(double)> on_progress;
  std::function<void(const std::string&)> on_failure;

  Assignments assignments() const;
  Overrides overrides() const;
  Shard shard() const;

  // "native" and "" are the device.
  Destination destination_named(const std::string& name) const;
  std::vector<Target> targets() const;

  // The call that --set describes, with what that leaves open taken from the module's first case.
  Assignments first_case_of(const Module& of) const;

  // Where --arch says such a call goes. A named target stands for a GPU that was tuned for, if there is one.
  Destination destination_for(const Operator& op) const;

  // Says so on standard error, for a command that goes on.
  void report_failure(const std::string& message) const;

  // Throws if `output` or `report` is one of those files.
  void protect(const std::vector<std::string>& paths) const;
};

// Throws if no file could be made there. For a command that works for long before it writes.
void check_writable(const std::string& path);

// Throws if the module takes a communicator's heap, which a tool cannot make up.
void check_runs_alone(const Module& module);

// All that those commands would do, whatever the shard.
std::vector<WorkItem> tuning_work(Runtime& runtime, const Invocation& invocation);
std::vector<WorkItem> precompiling_work(Runtime& runtime, const Invocation& invocation);

// Each returns the exit status, or throws.
using Command = int (*)(Runtime&, const Invocation&);
int run_info(Runtime& runtime, const Invocation& invocation);
int run_new(Runtime& runtime, const Invocation& invocation);
int run_complete(Runtime& runtime, const Invocation& invocation);
int run_ops(Runtime& runtime, const Invocation& invocation);
int run_run(Runtime& runtime, const Invocation& invocation);
int run_render(Runtime& runtime, const Invocation& invocation);
int run_bench(Runtime& runtime, const Invocation& invocation);
int run_bench_collective(Runtime& runtime, const Invocation& invocation);
int run_explain(Runtime& runtime, const Invocation& invocation);
int run_tune(Runtime& runtime, const Invocation& invocation);
int run_tune_merge(Runtime& runtime, const Invocation& invocation);
int run_judge(Runtime& runtime, const Invocation& invocation);
int run_precompile(Runtime& runtime, const Invocation& invocation);
int run_bundle_check(Runtime& runtime, const Invocation& invocation);
int run_bundle_merge(Runtime& runtime, const Invocation& invocation);
int run_cache_ls(Runtime& runtime, const Invocation& invocation);
int run_cache_show(Runtime& runtime, const Invocation& invocation);
int run_cache_stats(Runtime& runtime, const Invocation& invocation);
int run_cache_verify(Runtime& runtime, const Invocation& invocation);
int run_cache_why(Runtime& runtime, const Invocation& invocation);
int run_cache_prune(Runtime& runtime, const Invocation& invocation);
int run_cache_clear(Runtime& runtime, const Invocation& invocation);
int run_cluster_k8s(Runtime& runtime, const Invocation& invocation);
int run_cluster_setup(Runtime& runtime, const Invocation& invocation);
int run_cluster_slurm(Runtime& runtime, const Invocation& invocation);
int run_cluster_plan(Runtime& runtime, const Invocation& invocation);
int run_cluster_shard(Runtime& runtime, const Invocation& invocation);
int run_cluster_status(Runtime& runtime, const Invocation& invocation);
int run_cluster_collect(Runtime& runtime, const Invocation& invocation);

constexpr int kExitFailed = 1;
constexpr int kExitBadInput = 2;
int exit_status_for(const Error& error);

}  // namespace kiln::core
