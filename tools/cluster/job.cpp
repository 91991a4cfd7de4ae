#include "tools/cluster/job.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/base/error.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/shard.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/units.hpp"

namespace kiln::core {

Job::Job(const ClusterOptions& options, Kind kind, Words command, std::string submitted_by)
    : options(options),
      kind(kind),
      command(std::move(command)),
      submitted_by(std::move(submitted_by)),
      indexes(indexes_for(options)),
      at_once(std::min(options.parallel != 0 ? options.parallel : kMostShards,
                       static_cast<unsigned>(indexes.size()))) {
  if (kind == Kind::kProgram) variables["KILN_SHARDS"] = std::to_string(options.shards);
  for (const auto& [name, value] : split_pairs("--env", options.variables)) {
    if (!is_identifier(name))
      fail(KILN_INVALID_ARGUMENT, "--env has '{}', which is no variable's name", name);
    if (name == "JOB_COMPLETION_INDEX" || name == "SLURM_ARRAY_TASK_ID")
      fail(KILN_INVALID_ARGUMENT, "--env has {}, which is the scheduler's to set", name);
    variables[name] = value;
  }
}

Words Job::task_words(const std::string& kiln, bool by_place) const {
  Words words;
  if (kind != Kind::kProgram) words.push_back(kiln);
  if (kind == Kind::kShardsOfKiln) {
    words.insert(words.end(), {"cluster", "shard", "--shards", std::to_string(options.shards), "--cpus",
                               std::to_string(options.cpus)});
    if (by_place && !options.only.empty()) words.insert(words.end(), {"--only", describe_indexes(indexes)});
    // With no model named, it is the selectors that tell one kind from another.
    Words gpu{options.gpu};
    if (options.gpu == "nvidia" || options.gpu == "amd")
      gpu.insert(gpu.end(), options.node_selectors.begin(), options.node_selectors.end());
    if (!options.gpu.empty()) words.insert(words.end(), {"--gpu", join(gpu, " ")});
    if (!options.id.empty()) words.insert(words.end(), {"--id", options.id});
    words.insert(words.end(), {"--submitted-by", submitted_by, "--"});
  }
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

std::string Job::default_name() const {
  const Digest digest =
      FieldHasher().add(submitted_by).add(describe_indexes(indexes)).add(shell_text(command)).digest();
  return fmt::format("kiln-{}-{}", kind == Kind::kProgram ? "job" : command.front(),
                     digest.hex().substr(0, 8));
}

std::vector<unsigned> indexes_for(const ClusterOptions& options) {
  std::vector<unsigned> indexes = parse_indexes(
      options.only.empty() ? fmt::format("0-{}", options.shards - 1) : options.only, options.shards);
  if (indexes.empty()) fail(KILN_INVALID_ARGUMENT, "--only names no shard");
  return indexes;
}

std::int64_t most_seconds_in(const ClusterOptions& options) {
  if (options.max_run_duration.empty()) return 0;
  const std::int64_t seconds =
      std::llround(std::ceil(parse_seconds(options.max_run_duration, "--max-run-duration")));
  if (seconds < 60)
    fail(KILN_INVALID_ARGUMENT, "--max-run-duration is {} seconds; give a minute or more, such as 30m or 2h",
         seconds);
  return seconds;
}

std::uint64_t mebibytes_in(const std::string& memory) {
  // Kubernetes writes Gi for GiB.
  const std::uint64_t mebibytes = parse_size(memory.ends_with('i') ? memory + 'B' : memory, "--memory") >> 20;
  if (mebibytes == 0 || mebibytes >> 30 != 0)
    fail(KILN_INVALID_ARGUMENT, "--memory is '{}'; give a size such as 8G", memory);
  return mebibytes;
}

}  // namespace kiln::core
