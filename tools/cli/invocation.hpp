#pragma once

#include <string>
#include <vector>
#include "runtime/base/outputs.hpp"
#include "runtime/base/shard.hpp"
#include "runtime/dispatch/calls.hpp"
#include "runtime/measure/packed_call.hpp"
#include "tools/cluster/options.hpp"

namespace kiln::core {

// The command line, whichever command it was for.
struct Invocation {
  bool json = false;
  std::string module;
  std::string base;  // the module that a new one extends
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
  bool generic = false;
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
  CallSet calls() const;
  Shard shard() const;
  unsigned compiles_at_once() const;
  double timeout_seconds() const;  // 0 if none was given

  // "native" and "" are the device.
  Destination destination_named(const std::string& name) const;
  std::vector<Target> targets() const;

  // The call that --set describes, with what that leaves open taken from the module's first case.
  Assignments first_case_of(const Module& of) const;

  // Where --arch says such a call goes. A named target stands for a GPU that was tuned for, if there is one.
  Destination destination_for(const Operator& op) const;

  // Says so on standard error, for a command that goes on.
  void report_failure(const std::string& message) const;

  // Throws if `output` or `report` is one of those files, which need not exist yet.
  void protect(const std::vector<std::string>& paths) const;

  // Throws unless any `report` can be written, and would replace nothing but another.
  void check_report() const;

  // For a command that makes its own tensors, which are packed and aligned whatever --set says.
  void warn_of_layouts(const Module& of) const;
};

constexpr int kExitFailed = 1;
constexpr int kExitBadInput = 2;
int exit_status_for(const Error& error);

}  // namespace kiln::core
