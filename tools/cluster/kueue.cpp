// What a cluster needs before its first job: a queue, and nodes to serve it.
#include "runtime/base/error.hpp"
#include "tools/cluster/kubernetes.hpp"

namespace kiln::core {
namespace {

using enum Accelerator::Kind;

constexpr const char* kGroup = "kueue.x-k8s.io";

Manifest object(const char* kind, const std::string& name, const Manifest& spec,
                const std::string& name_space = "") {
  return {{"apiVersion", fmt::format("{}/v1beta2", kGroup)},
          {"kind", kind},
          {"metadata", metadata_for(name, name_space)},
          {"spec", spec}};
}

// Kueue gives a flavor only to jobs that tolerate its taints, which keeps those that compile off
// accelerators.
Manifest flavor_for(const Accelerator& accelerator) {
  Manifest spec = Manifest::object();
  if (!accelerator.labels.empty()) spec["nodeLabels"] = accelerator.labels;
  if (accelerator.kind != kNone)
    spec["nodeTaints"].push_back({{"key", accelerator.resource}, {"effect", "NoSchedule"}});
  return spec;
}

Manifest provisioning_for(const Accelerator& accelerator) {
  const Manifest to_its_nodes{{"key", "autoscaling.gke.io/provisioning-request"},
                              {"valueFromProvisioningClassDetail", "ResizeRequestName"}};
  return {{"provisioningClassName", "queued-provisioning.gke.io"},
          {"managedResources", Manifest::array({accelerator.resource})},
          {"podSetUpdates", {{"nodeSelector", Manifest::array({to_its_nodes})}}}};
}

Manifest quota_for(const ClusterOptions& options, const std::string& flavor, const std::string& resource,
                   unsigned per_pod) {
  Manifest quotas{{{"name", "cpu"}, {"nominalQuota", std::to_string(options.quota * options.cpus)}},
                  {{"name", "memory"},
                   {"nominalQuota", fmt::format("{}Mi", options.quota * mebibytes_of_a_pod(options))}}};
  if (!resource.empty())
    quotas.push_back({{"name", resource}, {"nominalQuota", std::to_string(options.quota * per_pod)}});
  return {{"name", flavor}, {"resources", quotas}};
}

}  // namespace

Manifest kueue_manifests(const ClusterOptions& options, const Nodes& nodes) {
  const std::string& name = options.queue;
  const Accelerator& accelerator = nodes.accelerator;
  check_dns_name("--queue", name);
  Manifest objects = Manifest::array({object("ResourceFlavor", name, flavor_for(accelerator))});
  Manifest group{
      {"coveredResources", Words{"cpu", "memory"}},
      {"flavors", Manifest::array({quota_for(options, name, accelerator.resource, accelerator.per_pod)})}};
  if (nodes.has_accelerator()) {
    objects.push_back(object("ResourceFlavor", name + "-cpu", flavor_for({})));
    group["coveredResources"].push_back(accelerator.resource);
    group["flavors"].push_back(quota_for(options, name + "-cpu", accelerator.resource, 0));
  }
  Manifest queue{{"namespaceSelector", Manifest::object()}, {"resourceGroups", Manifest::array({group})}};
  if (nodes.capacity == Capacity::kQueued) {
    objects.push_back(object("ProvisioningRequestConfig", name, provisioning_for(accelerator)));
    objects.push_back(object(
        "AdmissionCheck", name,
        {{"controllerName", "kueue.x-k8s.io/provisioning-request"},
         {"parameters", {{"apiGroup", kGroup}, {"kind", "ProvisioningRequestConfig"}, {"name", name}}}}));
    queue["admissionChecksStrategy"]["admissionChecks"].push_back(
        {{"name", name}, {"onFlavors", Words{name}}});
  }
  objects.push_back(object("ClusterQueue", name, queue));
  objects.push_back(object("LocalQueue", name, {{"clusterQueue", name}}, options.name_space));
  return objects;
}

Words node_pool_command(const ClusterOptions& options, const Nodes& nodes) {
  const Accelerator& accelerator = nodes.accelerator;
  const bool is_gkes =
      accelerator.kind == kTpu || accelerator.labels.contains("cloud.google.com/gke-accelerator");
  if (!is_gkes) return {};
  const std::string pool = options.name.empty() ? options.queue : options.name;
  check_form("the node pool's --name", pool, "[a-z]([a-z0-9-]*[a-z0-9])?", 40,
             "a lower-case letter, then letters, digits and '-'");
  if (!options.machine_type.empty() && options.per_node == 0 && accelerator.kind == kNvidia)
    fail(KILN_INVALID_ARGUMENT, "say how many GPUs {} has with --gpus-per-node", options.machine_type);
  const std::string machine = options.machine_type.empty() ? accelerator.machine_type : options.machine_type;
  if (machine.empty() || (options.per_node != 0 && options.machine_type.empty()))
    fail(KILN_INVALID_ARGUMENT, "name the --machine-type for {}", accelerator.type);
  const unsigned per_node = options.per_node != 0 ? options.per_node : accelerator.per_node;

  Words words{"gcloud", "container", "node-pools", "create", pool};
  for (const auto& [option, value] : {std::pair{"--cluster", options.cluster},
                                      {"--location", options.location},
                                      {"--machine-type", machine}}) {
    if (value.empty()) continue;
    check_form(option, value, "[a-z][a-z0-9-]*", 63, "a lower-case letter, then letters, digits and '-'");
    words.insert(words.end(), {option, value});
  }
  if (accelerator.kind == kNvidia)
    words.insert(words.end(), {"--accelerator", fmt::format("type={},count={},gpu-driver-version=latest",
                                                            accelerator.type, per_node)});
  words.insert(words.end(), {"--enable-autoscaling", "--num-nodes=0"});
  if (accelerator.hosts > 1) {
    words.insert(words.end(), {fmt::format("--max-nodes={}", accelerator.hosts), "--placement-type=COMPACT",
                               "--tpu-topology=" + accelerator.topology});
  } else {
    words.push_back(fmt::format("--total-max-nodes={}",
                                ((options.quota * accelerator.per_pod) + per_node - 1) / per_node));
  }
  if (nodes.capacity == Capacity::kSpot) words.emplace_back("--spot");
  if (nodes.starts_flexibly())
    words.insert(words.end(), {"--flex-start", "--location-policy=ANY", "--reservation-affinity=none",
                               "--no-enable-autorepair"});
  if (const std::int64_t seconds = seconds_on_kubernetes(options);
      seconds != 0 && nodes.capacity == Capacity::kFlex)
    words.push_back(fmt::format("--max-run-duration={}s", seconds));
  if (nodes.capacity == Capacity::kQueued) words.emplace_back("--enable-queued-provisioning");
  return words;
}

}  // namespace kiln::core
