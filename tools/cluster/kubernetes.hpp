// Manifests: an Indexed Job, and the Kueue objects that admit it.
#pragma once

#include <nlohmann/json.hpp>

#include "tools/cluster/job.hpp"
#include "tools/cluster/nodes.hpp"

namespace kiln::core {

using Manifest = nlohmann::ordered_json;

// Each throws for what the API server would refuse, or would take and never run.
Manifest job_manifest(const Job& job, const Nodes& nodes);
Manifest kueue_manifests(const ClusterOptions& options, const Nodes& nodes);

// Empty unless the nodes are GKE's accelerators. Also throws if their machine type is not known.
Words node_pool_command(const ClusterOptions& options, const Nodes& nodes);

// An array of manifests, as one document each.
std::string yaml_text(const Manifest& manifests);

// What the two share.
Manifest metadata_for(const std::string& name, const std::string& name_space = "");
void check_dns_name(std::string_view option, const std::string& name, std::size_t longest = 63);
std::int64_t seconds_on_kubernetes(const ClusterOptions& options);
std::uint64_t mebibytes_of_a_pod(const ClusterOptions& options);

}  // namespace kiln::core
