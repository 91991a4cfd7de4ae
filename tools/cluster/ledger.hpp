// The folder OUTPUT.shards, where the shards of a job leave their results and say how far they are.
#pragma once

#include <optional>

#include "runtime/base/files.hpp"
#include "tools/cluster/words.hpp"

namespace kiln::core {

struct ShardRecord {
  bool is_done() const { return state == "done"; }

  unsigned index = 0;
  unsigned count = 1;
  std::string gpu{};
  Words command{};
  std::string submitted_by{};
  std::string work{};             // a digest of all the shards' work; empty until the inputs have been read
  std::string state = "pending";  // or running, stopped, failed or done
  std::string problem{};
  std::size_t done = 0;
  std::size_t total = 0;
  double started = 0;  // in seconds since 1970
  double updated = 0;
};

// The latest job for one kind of GPU.
struct Run {
  std::vector<unsigned> missing() const;

  // As a shell's text.
  std::string rerun_command() const;

  ShardRecord newest;
  std::vector<ShardRecord> shards;  // all of them, by index
};

class Ledger {
 public:
  // By the job's output, or by the folder.
  explicit Ledger(const fs::path& path);

  const fs::path& output() const { return output_; }
  fs::path lock_path() const { return folder_ / "lock"; }

  // Each job has its own, so that none takes another's for its own.
  fs::path result_of(const ShardRecord& shard) const;

  // Stamps it with the time.
  void write(ShardRecord& shard) const;

  // Throws if no shard has started, or a record is in a newer format. A damaged one counts as absent.
  std::vector<Run> runs() const;

 private:
  fs::path output_;
  fs::path folder_;
};

// In seconds since 1970, with their fractions, which tell two starts apart.
double time_of_day();

}  // namespace kiln::core
