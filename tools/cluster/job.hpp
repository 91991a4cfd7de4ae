#pragma once

#include <cstdint>
#include <map>

#include "tools/cluster/options.hpp"

namespace kiln::core {

// How a shard ends, which tells the scheduler whether another try could help.
constexpr int kShardFailed = 1;
constexpr int kShardHadBadInput = 2;
constexpr int kShardHadPassingTrouble = 75;

// What any scheduler is asked for.
struct Job {
  enum class Kind : std::uint8_t { kShardsOfKiln, kOtherKiln, kProgram };

  // Throws for a bad option. `command` lacks the word kiln, if it is Kiln's.
  Job(const ClusterOptions& options, Kind kind, Words command, std::string submitted_by);

  // What each task runs. `by_place` is for a scheduler that counts its tasks from 0, whichever shards they
  // are.
  Words task_words(const std::string& kiln, bool by_place) const;

  // The same for the same job, and no other.
  std::string default_name() const;

  const ClusterOptions& options;
  Kind kind;
  Words command;
  std::string submitted_by;  // as a shell's text, up to the options of a rerun
  std::vector<unsigned> indexes;
  unsigned at_once;
  std::map<std::string, std::string> variables;
};

// These read --shards with --only; --max-run-duration, or 0 without one; and --memory.
std::vector<unsigned> indexes_for(const ClusterOptions& options);
std::int64_t most_seconds_in(const ClusterOptions& options);
std::uint64_t mebibytes_in(const std::string& memory);

}  // namespace kiln::core
