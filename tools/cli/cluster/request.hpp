#pragma once

#include "tools/cli/cluster/sharded_command.hpp"
#include "tools/cluster/job.hpp"

namespace kiln::core {

// What `kiln cluster k8s` or `slurm` was asked for, with options that suit its command.
class Request {
 public:
  // Throws for what is sure to fail, and warns of what it changes.
  explicit Request(const Invocation& invocation);

  // A rerun's text begins with `preamble`. The job refers to this.
  Job job(const std::string& preamble = "") const {
    return {options, kind_, words_, preamble + shell_text(submitter_)};
  }

  ClusterOptions options;
  std::string output;  // if the command's work is shared out

 private:
  void adapt_to(const ShardedCommand& command);
  void do_without_accelerator();

  Words words_;
  Words submitter_;
  Job::Kind kind_ = Job::Kind::kProgram;
};

// Manifests and the shards' records are Unicode.
void check_is_text(const Words& words);

}  // namespace kiln::core
