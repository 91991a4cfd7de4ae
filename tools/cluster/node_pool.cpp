// The nodes that serve a queue on GKE.
#include "runtime/base/error.hpp"
#include "tools/cluster/kubernetes.hpp"

namespace kiln::core {
namespace {

Words reservation_words(const ClusterOptions& options, const Nodes& nodes) {
  if (options.reservation.empty()) {
    if (!nodes.need_reserving()) return {};
    fail(KILN_INVALID_ARGUMENT,
         "GKE has no {} on demand; give --capacity spot, flex or queued, or name your --reservation",
         nodes.accelerator.type);
  }
  if (nodes.capacity != Capacity::kOnDemand)
    fail(KILN_INVALID_ARGUMENT, "--capacity {} uses no --reservation; give one or the other",
         options.capacity);
  check_form("--reservation", options.reservation, "[a-z][a-zA-Z0-9/-]*", 255, "its name or its path");
  return {"--reservation-affinity=specific", "--reservation=" + options.reservation};
}

}  // namespace

Words node_pool_command(const ClusterOptions& options, const Nodes& nodes) {
  using enum Accelerator::Kind;
  const Accelerator& accelerator = nodes.accelerator;
  const bool is_gkes =
      accelerator.kind == kTpu || accelerator.labels.contains("cloud.google.com/gke-accelerator");
  if (!is_gkes && !options.reservation.empty())
    fail(KILN_INVALID_ARGUMENT, "--reservation is for a node pool of GKE's; give its --gpu or --tpu");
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
  const Words reserved = reservation_words(options, nodes);
  words.insert(words.end(), reserved.begin(), reserved.end());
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
