#include "tools/cluster/ledger.hpp"

#include <fmt/ranges.h>

#include <map>
#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/json_text.hpp"
#include "runtime/base/new_file.hpp"
#include "runtime/base/shard.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/warn.hpp"
#include "tools/cluster/options.hpp"

namespace kiln::core {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobIdentity, command, count, gpu, id)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShardRecord, job, index, submitted_by, work, state, problem, done, total,
                                   started, updated)

namespace {

constexpr int kVersion = 1;
constexpr std::size_t kMaxRecordBytes = std::size_t{16} << 20;

std::optional<ShardRecord> read_record(const fs::path& path) try {
  const auto fields = nlohmann::json::parse(read_file(path, kMaxRecordBytes).value_or(""));
  if (const int version = fields.at("kiln_shard"); version != kVersion)
    fail(KILN_INVALID_ARGUMENT, "{} has format version {}, and this Kiln reads {}", path.native(), version,
         kVersion);
  ShardRecord shard = fields;
  const bool has_state = shard.has_ended() || shard.state == "running" || shard.state == "stopped";
  const bool is_sound = has_state && shard.index < shard.job.count && shard.job.count <= kMostShards &&
                        !shard.job.command.empty() && path.stem() == std::to_string(shard.index) &&
                        path.parent_path().filename() == shard.job.name();
  if (is_sound) return shard;
  warn("{} has an unknown state, or is of another job or shard, and counts as absent", path.native());
  return std::nullopt;
} catch (const nlohmann::json::exception& error) {
  warn("{} is damaged, and counts as absent: {}", path.native(), error.what());
  return std::nullopt;
}

// A shard that failed before it knew its work leaves the others' standing.
Run run_among(const std::vector<ShardRecord>& records) {
  Run run{std::ranges::max(records, {}, &ShardRecord::started), {}};
  const auto by_knowledge = [](const ShardRecord& shard) {
    return std::pair(!shard.work.empty(), shard.started);
  };
  const std::string work = std::ranges::max(records, {}, by_knowledge).work;
  for (unsigned index = 0; index < run.newest.job.count; ++index)
    run.shards.push_back({.job = run.newest.job, .index = index});
  for (const ShardRecord& shard : records) {
    if (shard.work == work || shard.work.empty())
      run.shards[shard.index] = shard;
    else
      run.shards[shard.index].problem = "it last ran with other inputs, or another Kiln";
  }
  return run;
}

}  // namespace

std::string JobIdentity::name() const {
  FieldHasher hasher;
  for (const std::string& word : command) hasher.add(word);
  return hasher.add(std::to_string(count)).add(gpu).add(id).digest().hex().substr(0, 8);
}

std::vector<unsigned> Run::missing() const {
  std::vector<unsigned> indexes;
  for (const ShardRecord& shard : shards) {
    if (!shard.is_done()) indexes.push_back(shard.index);
  }
  return indexes;
}

std::string Run::rerun_command() const {
  const JobIdentity& job = newest.job;
  if (!newest.submitted_by.empty())
    return fmt::format("{} --only {} --submit -- {}", newest.submitted_by, describe_indexes(missing()),
                       shell_text(job.command));
  return fmt::format("for index in {}; do JOB_COMPLETION_INDEX=$index {} -- {}; done",
                     fmt::join(missing(), " "),
                     shell_text({"kiln", "cluster", "shard", "--shards", std::to_string(job.count), "--gpu",
                                 job.gpu, "--id", job.id}),
                     shell_text(job.command));
}

Ledger::Ledger(const fs::path& path) : output_(path.has_filename() ? path : path.parent_path()) {
  if (output_.extension() == ".shards" && fs::is_directory(output_)) output_.replace_extension();
  folder_ = output_.native() + ".shards";
}

fs::path Ledger::result_of(const ShardRecord& shard) const {
  return folder_of(shard.job) /
         fmt::format("{}-{}.{}", shard.index, shard.work, shard.job.tunes() ? "csv" : "kilnb");
}

void Ledger::write(ShardRecord& shard) const {
  const fs::path folder = folder_of(shard.job);
  if (std::error_code error; !fs::create_directories(folder, error) && error)
    fail(KILN_IO_ERROR, "cannot make {}: {}", folder.native(), error.message());
  shard.updated = seconds_since_1970();
  nlohmann::json fields = shard;
  fields["kiln_shard"] = kVersion;
  write_file_atomically(folder / fmt::format("{}.json", shard.index), json_text(fields, 2) + '\n');
}

std::vector<Run> Ledger::runs() const {
  std::multimap<double, Run> by_age;
  for (const fs::path& folder : list_folder(folder_)) {
    std::vector<ShardRecord> records;
    for (const fs::path& path : list_folder(folder)) {
      if (auto shard = path.extension() == ".json" ? read_record(path) : std::nullopt)
        records.push_back(std::move(*shard));
    }
    if (records.empty()) continue;
    const Run run = run_among(records);
    by_age.emplace(run.newest.started, run);
  }
  if (by_age.empty())
    fail(KILN_NOT_FOUND, "no shard has started in {}; name the job's -o, as this machine sees it",
         folder_.native());
  const Run& latest = by_age.rbegin()->second;
  std::vector<Run> runs;
  for (const auto& [started, run] : by_age) {
    const bool had_work =
        std::ranges::any_of(run.shards, [](const ShardRecord& shard) { return !shard.work.empty(); });
    if (&run == &latest || (latest.newest.job.tunes() && run.newest.job.tunes() && had_work))
      runs.push_back(run);
  }
  return runs;
}

}  // namespace kiln::core
