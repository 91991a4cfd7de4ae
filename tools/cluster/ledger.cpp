#include "tools/cluster/ledger.hpp"

#include <fmt/ranges.h>

#include <chrono>
#include <map>
#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/new_file.hpp"
#include "runtime/base/text.hpp"
#include "tools/cluster/options.hpp"

namespace kiln::core {

// NOLINTNEXTLINE(misc-use-internal-linkage): the library finds these beside the type
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShardRecord, index, count, gpu, command, submitted_by, work, state,
                                   problem, done, total, started, updated)

namespace {

constexpr int kVersion = 1;
constexpr std::size_t kMaxRecordBytes = std::size_t{16} << 20;

std::string stem_of(const ShardRecord& shard) {
  return fmt::format("{}{}{}-of-{}", shard.gpu, shard.gpu.empty() ? "" : "-", shard.index, shard.count);
}

std::optional<ShardRecord> read_record(const fs::path& path) try {
  const auto fields = nlohmann::json::parse(decode_text(read_file(path, kMaxRecordBytes).value_or("")));
  if (const int version = fields.at("kiln_shard"); version != kVersion)
    fail(KILN_INVALID_ARGUMENT, "{} has format version {}, and this Kiln reads {}", path.native(), version,
         kVersion);
  ShardRecord shard = fields;
  const bool is_sound = shard.index < shard.count && shard.count <= kMostShards && !shard.command.empty() &&
                        stem_of(shard) == path.stem();
  return is_sound ? std::optional(std::move(shard)) : std::nullopt;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

// A shard that failed before it knew its work leaves the others' standing.
Run run_among(const std::vector<ShardRecord>& records) {
  Run run{std::ranges::max(records, {}, &ShardRecord::started), {}};
  const auto is_of_the_job = [&](const ShardRecord& shard) {
    return shard.count == run.newest.count && shard.command == run.newest.command;
  };
  const std::string work = std::ranges::max(records, {}, [&](const ShardRecord& shard) {
                             return std::tuple(is_of_the_job(shard), !shard.work.empty(), shard.started);
                           }).work;
  for (unsigned index = 0; index < run.newest.count; ++index)
    run.shards.push_back({.index = index, .count = run.newest.count, .gpu = run.newest.gpu});
  for (const ShardRecord& shard : records) {
    if (is_of_the_job(shard) && (shard.work == work || shard.work.empty()))
      run.shards[shard.index] = shard;
    else if (shard.count == run.newest.count)
      run.shards[shard.index].problem = "it last ran with another command, inputs or Kiln";
  }
  return run;
}

}  // namespace

std::vector<unsigned> Run::missing() const {
  std::vector<unsigned> indexes;
  for (const ShardRecord& shard : shards) {
    if (!shard.is_done()) indexes.push_back(shard.index);
  }
  return indexes;
}

std::string Run::rerun_command() const {
  if (newest.submitted_by.empty()) {
    return fmt::format(
        "for index in {}; do JOB_COMPLETION_INDEX=$index kiln cluster shard --shards {}{} -- {}; done",
        fmt::join(missing(), " "), newest.count,
        newest.gpu.empty() ? "" : " " + shell_text({"--gpu", newest.gpu}), shell_text(newest.command));
  }
  return fmt::format("{} --only {} --submit -- {}", newest.submitted_by, describe_indexes(missing()),
                     shell_text(newest.command));
}

Ledger::Ledger(const fs::path& path) : output_(path.has_filename() ? path : path.parent_path()) {
  if (output_.extension() == ".shards" && fs::is_directory(output_)) output_.replace_extension();
  folder_ = output_.native() + ".shards";
}

fs::path Ledger::result_of(const ShardRecord& shard) const {
  return folder_ / fmt::format("{}-{}.{}", stem_of(shard), shard.work,
                               shard.command.front() == "tune" ? "csv" : "kilnb");
}

void Ledger::write(ShardRecord& shard) const {
  if (std::error_code error; !fs::create_directories(folder_, error) && error)
    fail(KILN_IO_ERROR, "cannot make {}: {}", folder_.native(), error.message());
  shard.updated = time_of_day();
  nlohmann::json fields = shard;
  fields["kiln_shard"] = kVersion;
  write_file_atomically(folder_ / (stem_of(shard) + ".json"),
                        fields.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
}

std::vector<Run> Ledger::runs() const {
  std::map<std::string, std::vector<ShardRecord>> by_gpu;
  for (const fs::path& path : list_folder(folder_)) {
    if (const auto shard = path.extension() == ".json" ? read_record(path) : std::nullopt)
      by_gpu[shard->gpu].push_back(*shard);
  }
  if (by_gpu.empty())
    fail(KILN_NOT_FOUND, "no shard has started in {}; name the job's -o, as this machine sees it",
         folder_.native());
  std::vector<Run> runs;
  runs.reserve(by_gpu.size());
  for (const auto& [gpu, records] : by_gpu) runs.push_back(run_among(records));
  return runs;
}

double time_of_day() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace kiln::core
