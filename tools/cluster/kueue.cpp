// The queue that a cluster needs before its first job.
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

}  // namespace kiln::core
