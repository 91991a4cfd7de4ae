#pragma once

#include "tools/cli/invocation.hpp"

namespace kiln::core {

// All that tune and precompile would do, whatever the shard.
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
int run_precompile(Runtime& runtime, const Invocation& invocation);
int run_bundle_check(Runtime& runtime, const Invocation& invocation);
int run_bundle_merge(Runtime& runtime, const Invocation& invocation);
int run_bundle_from_cache(Runtime& runtime, const Invocation& invocation);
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

// In a runtime made for it.
int run_command(Command command, const Invocation& given);
kiln_runtime_options runtime_options_for(Command command, const Invocation& given);

}  // namespace kiln::core
