// The folder OUTPUT.shards, where the shards of each job leave their results and say how far they are.
#pragma once

#include "runtime/base/files.hpp"
#include "tools/common/words.hpp"

namespace kiln::core {

// What tells one job from another. Running it again, whole or in part, makes no new one.
struct JobIdentity {
  bool operator==(const JobIdentity&) const = default;
  bool tunes() const { return command.front() == "tune"; }
  std::string name() const;

  Words command{};
  unsigned count = 1;
  std::string gpu{};
  std::string id{};
};

struct ShardRecord {
  bool is_done() const { return state == "done"; }
  bool has_ended() const { return is_done() || state == "failed"; }

  JobIdentity job{};
  unsigned index = 0;
  std::string submitted_by{};
  std::string work{};             // a digest of all the shards' work; empty until the inputs have been read
  std::string state = "pending";  // or running, stopped, failed or done
  std::string problem{};
  std::size_t done = 0;
  std::size_t total = 0;
  double started = 0;  // in seconds since 1970
  double updated = 0;
};

// One job's shards, as they last ran.
struct Run {
  std::vector<unsigned> missing() const;

  // As a shell's text.
  std::string rerun_command() const;

  ShardRecord newest;
  std::vector<ShardRecord> shards;  // all of them, by index
};

class Ledger {
 public:
  // By the jobs' output, or by the folder.
  explicit Ledger(const fs::path& path);

  const fs::path& output() const { return output_; }
  bool exists() const { return fs::is_directory(folder_); }
  fs::path folder_of(const JobIdentity& job) const { return folder_ / job.name(); }
  fs::path result_of(const ShardRecord& shard) const;

  // Stamps it with the time.
  void write(ShardRecord& shard) const;

  // Those that count, the oldest first: for a bundle the latest job, and for a table also each earlier one
  // that could read its inputs. Throws if no shard has started, or a record is in a newer format. A damaged
  // one is named, and counts as absent.
  std::vector<Run> runs() const;

 private:
  fs::path output_;
  fs::path folder_;
};

}  // namespace kiln::core
