#include "tools/cluster/kubernetes.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"

namespace kiln::core {
namespace {

constexpr std::int64_t kLongestRun = std::int64_t{7} * 24 * 3600;
constexpr unsigned kMostQueuedNodes = 1000;
constexpr const char* kContainer = "kiln";

// In a command or a variable, the kubelet takes $(NAME) for a variable and $$ for $.
std::string without_expansion(std::string_view text) {
  std::string escaped;
  for (std::size_t i = 0; i < text.size(); ++i) {
    escaped += text[i];
    if (text.substr(i, 2) == "$$" || text.substr(i, 2) == "$(") escaped += '$';
  }
  return escaped;
}

void check_dns_label(std::string_view option, const std::string& name, std::size_t longest) {
  check_form(option, name, "[a-z0-9]([a-z0-9-]*[a-z0-9])?", longest,
             "lower-case letters and digits, with '-' between them");
}

void check(const Job& job, const Nodes& nodes) {
  const ClusterOptions& options = job.options;
  check_form("--image", options.image, "[A-Za-z0-9][][A-Za-z0-9._:/@+-]*", 512,
             "an image, such as registry.example.com/kiln:0.1");
  check_dns_name("--volume", options.volume, 253);
  check_dns_name("--queue", options.queue);
  check_form("--mount", options.mount, "/[^:]+", 4096, "an absolute path below /, with no colon");
  if (!options.only.empty() && job.kind != Job::Kind::kShardsOfKiln)
    fail(KILN_INVALID_ARGUMENT, "--only is for tune and precompile, since a Job counts its pods from 0");
  if (nodes.capacity == Capacity::kQueued &&
      job.at_once > kMostQueuedNodes * nodes.accelerator.per_node / nodes.accelerator.per_pod)
    fail(KILN_INVALID_ARGUMENT, "--capacity queued provisions at most {} nodes at once; lower --parallel",
         kMostQueuedNodes);
  if (nodes.accelerator.hosts > 1 && job.at_once % nodes.accelerator.hosts != 0)
    fail(KILN_INVALID_ARGUMENT,
         "a {} slice has {} hosts, each for one pod, and {} would run at once; change --shards or --parallel",
         nodes.accelerator.topology, nodes.accelerator.hosts, job.at_once);
}

Manifest container_for(const Job& job, const Accelerator& accelerator) {
  const ClusterOptions& options = job.options;
  Manifest arguments = Manifest::array(), variables = Manifest::array();
  for (const std::string& word : job.task_words("kiln", true)) arguments.push_back(without_expansion(word));
  const Manifest program = arguments.front();
  arguments.erase(0);
  // A shard that starts again finds there what it had compiled.
  std::map<std::string, std::string> values = job.variables;
  values.emplace("KILN_CACHE_DIR", fs::path(options.mount) / ".kiln-cache");
  for (const auto& [name, value] : values)
    variables.push_back({{"name", name}, {"value", without_expansion(value)}});
  Manifest resources{{"requests",
                      {{"cpu", std::to_string(options.cpus)},
                       {"memory", fmt::format("{}Mi", mebibytes_of_a_pod(options))}}}};
  if (!accelerator.resource.empty())
    resources["limits"][accelerator.resource] = std::to_string(accelerator.per_pod);
  return {{"name", kContainer},
          {"image", options.image},
          {"command", Manifest::array({program})},
          {"args", arguments},
          {"workingDir", options.mount},
          {"env", variables},
          {"resources", resources},
          {"volumeMounts", Manifest::array({{{"name", "data"}, {"mountPath", options.mount}}})}};
}

Manifest pod_for(const Job& job, const Nodes& nodes) {
  Manifest pod{{"restartPolicy", "Never"}};
  if (!nodes.selector().empty()) pod["nodeSelector"] = nodes.selector();
  for (const std::string& key : nodes.taints())
    pod["tolerations"].push_back({{"key", key}, {"operator", "Exists"}, {"effect", "NoSchedule"}});
  pod["containers"].push_back(container_for(job, nodes.accelerator));
  pod["volumes"].push_back(
      {{"name", "data"}, {"persistentVolumeClaim", {{"claimName", job.options.volume}}}});
  return pod;
}

// The first that matches counts. What another program's statuses mean is not known.
Manifest failure_rules_for(const Job& job) {
  Manifest rules = Manifest::array(
      {{{"action", "Ignore"},
        {"onPodConditions", Manifest::array({{{"type", "DisruptionTarget"}, {"status", "True"}}})}}});
  if (job.kind == Job::Kind::kProgram) return rules;
  for (const auto& [action, status] :
       {std::pair{"FailIndex", kShardFailed}, {"FailJob", kShardHadBadInput}}) {
    rules.push_back(
        {{"action", action},
         {"onExitCodes",
          {{"containerName", kContainer}, {"operator", "In"}, {"values", Manifest::array({status})}}}});
  }
  return rules;
}

}  // namespace

Manifest job_manifest(const Job& job, const Nodes& nodes) {
  check(job, nodes);
  const ClusterOptions& options = job.options;
  const std::string name = options.name.empty() ? job.default_name() : options.name;
  // A pod's host name is NAME-INDEX.
  check_dns_label("--name", name, 62 - std::to_string(job.indexes.size() - 1).size());
  Manifest metadata = metadata_for(name, options.name_space);
  metadata["labels"]["kueue.x-k8s.io/queue-name"] = options.queue;
  Manifest spec{{"suspend", true},
                {"completionMode", "Indexed"},
                {"completions", job.indexes.size()},
                {"parallelism", job.at_once},
                {"backoffLimitPerIndex", options.retries},
                {"podFailurePolicy", {{"rules", failure_rules_for(job)}}},
                {"template", {{"spec", pod_for(job, nodes)}}}};
  if (const std::int64_t most_seconds = seconds_on_kubernetes(options); most_seconds != 0) {
    const std::string seconds = std::to_string(most_seconds);
    if (nodes.capacity == Capacity::kQueued)
      metadata["annotations"]["provreq.kueue.x-k8s.io/maxRunDurationSeconds"] = seconds;
    else if (nodes.capacity == Capacity::kFlex)
      spec["template"]["spec"]["nodeSelector"]["cloud.google.com/gke-max-run-duration-seconds"] = seconds;
    else
      spec["activeDeadlineSeconds"] = most_seconds;
  }
  return {{"apiVersion", "batch/v1"}, {"kind", "Job"}, {"metadata", metadata}, {"spec", spec}};
}

Manifest metadata_for(const std::string& name, const std::string& name_space) {
  Manifest metadata{{"name", name}};
  if (!name_space.empty()) {
    check_dns_label("--namespace", name_space, 63);
    metadata["namespace"] = name_space;
  }
  metadata["labels"]["app.kubernetes.io/name"] = "kiln";
  return metadata;
}

void check_dns_name(std::string_view option, const std::string& name, std::size_t longest) {
  check_form(option, name, "[a-z0-9]([a-z0-9-]*[a-z0-9])?(\\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*", longest,
             "lower-case letters and digits, with '-' or '.' between them");
}

std::int64_t seconds_on_kubernetes(const ClusterOptions& options) {
  const std::int64_t seconds = most_seconds_in(options);
  if (seconds > kLongestRun)
    fail(KILN_INVALID_ARGUMENT, "--max-run-duration is {}, and the limit is 7 days",
         options.max_run_duration);
  return seconds;
}

std::uint64_t mebibytes_of_a_pod(const ClusterOptions& options) {
  return mebibytes_in(options.memory.empty() ? "8G" : options.memory);
}

}  // namespace kiln::core
