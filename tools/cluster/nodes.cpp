#include "tools/cluster/nodes.hpp"

#include <algorithm>
#include <array>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

using enum Accelerator::Kind;

struct Model {
  std::string_view name;
  std::string_view label;
  std::string_view machine_type{};  // for a TPU, less its number of chips
  unsigned per_node = 1;
  std::string_view least_topology{};
};

constexpr auto kNvidiaModels =
    std::to_array<Model>({{"t4", "nvidia-tesla-t4", "n1-standard-8"},
                          {"l4", "nvidia-l4", "g2-standard-12"},
                          {"a100", "nvidia-tesla-a100", "a2-highgpu-1g"},
                          {"a100-80gb", "nvidia-a100-80gb", "a2-ultragpu-1g"},
                          {"h100", "nvidia-h100-80gb", "a3-highgpu-8g", 8},
                          {"h100-mega", "nvidia-h100-mega-80gb", "a3-megagpu-8g", 8},
                          {"h200", "nvidia-h200-141gb", "a3-ultragpu-8g", 8},
                          {"b200", "nvidia-b200", "a4-highgpu-8g", 8}});
constexpr auto kAmdModels =
    std::to_array<Model>({{"mi300x", "AMD_Instinct_MI300X_OAM"}, {"mi325x", "AMD_Instinct_MI325_OAM"}});
constexpr auto kTpuModels = std::to_array<Model>({{"v4", "tpu-v4-podslice", "ct4p-hightpu", 4, "2x2x1"},
                                                  {"v5e", "tpu-v5-lite-podslice", "ct5lp-hightpu", 4, "1x1"},
                                                  {"v5p", "tpu-v5p-slice", "ct5p-hightpu", 4, "2x2x1"},
                                                  {"v6e", "tpu-v6e-slice", "ct6e-standard", 4, "1x1"}});

constexpr const char* kLabelValue = "([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?";

void check_label_value(std::string_view option, const std::string& value) {
  check_form(option, value, kLabelValue, 63, "letters and digits, with '-', '_' or '.' between them");
}

// By its short name, with or without its maker's, or by its label.
template <class Models>
const Model* model_among(const Models& models, std::string_view prefix, const std::string& given) {
  const auto found = std::ranges::find_if(models, [&](const Model& model) {
    return given == model.name || given == lower_case(model.label) ||
           (given.starts_with(prefix) && given.substr(prefix.size()) == model.name);
  });
  return found != models.end() ? &*found : nullptr;
}

Accelerator nvidia_gpu(const Model& model) {
  return {.kind = kNvidia,
          .type = std::string(model.label),
          .resource = "nvidia.com/gpu",
          .labels = {{"cloud.google.com/gke-accelerator", std::string(model.label)}},
          .machine_type = std::string(model.machine_type),
          .per_node = model.per_node};
}

// The label is that of AMD's node labeller.
Accelerator amd_gpu(std::string_view type, bool is_product_name) {
  Accelerator gpu{.kind = kAmd, .type = std::string(type), .resource = "amd.com/gpu"};
  if (is_product_name) gpu.labels["amd.com/gpu.product-name"] = type;
  return gpu;
}

Accelerator gpu_named(const std::string& given) {
  check_label_value("--gpu", given);
  const std::string name = lower_case(given);
  if (const Model* model = model_among(kNvidiaModels, "nvidia-", name)) return nvidia_gpu(*model);
  if (const Model* model = model_among(kAmdModels, "amd-", name)) return amd_gpu(model->label, true);
  if (name == "nvidia") return {.kind = kNvidia, .type = name, .resource = "nvidia.com/gpu"};
  if (name.starts_with("nvidia")) return nvidia_gpu({name, name});
  if (name.starts_with("amd") || name.starts_with("mi") || name.starts_with("gfx"))
    return amd_gpu(given, given.starts_with("AMD_"));
  fail(KILN_INVALID_ARGUMENT, "--gpu is '{}'; give {}, {}, or a name that starts with nvidia or amd", given,
       join(names_of(kNvidiaModels)), join(names_of(kAmdModels)));
}

Accelerator tpu_named(const std::string& given, std::string topology) {
  check_label_value("--tpu", given);
  const std::string name = lower_case(given);
  const Model* model = model_among(kTpuModels, "tpu-", name);
  if (model == nullptr && (!name.starts_with("tpu") || topology.empty()))
    fail(KILN_INVALID_ARGUMENT, "--tpu is '{}'; give {}, or GKE's name for it with a --topology", given,
         join(names_of(kTpuModels)));
  if (topology.empty()) topology = model->least_topology;
  check_form("--topology", topology, "[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}", 63,
             "one such as 2x2 or 2x2x1");
  unsigned chips = 1;
  for (const std::string& extent : split(topology, 'x')) chips *= parse_number<unsigned>(extent).value_or(1);
  const bool has_other_axes =
      model != nullptr && split(topology, 'x').size() != split(model->least_topology, 'x').size();
  if (has_other_axes || (chips % 4 != 0 && topology != "1x1"))
    fail(KILN_INVALID_ARGUMENT, "{} has no topology {}", given, topology);
  const std::string type(model != nullptr ? model->label : name);
  const unsigned per_node = std::min(chips, 4U);
  return {.kind = kTpu,
          .type = type,
          .resource = "google.com/tpu",
          .labels = {{"cloud.google.com/gke-tpu-accelerator", type},
                     {"cloud.google.com/gke-tpu-topology", topology}},
          .topology = topology,
          .machine_type = model != nullptr ? fmt::format("{}-{}t", model->machine_type, per_node) : "",
          .per_pod = per_node,
          .per_node = per_node,
          .hosts = chips / per_node};
}

Accelerator accelerator_for(const ClusterOptions& options) {
  if (!options.gpu.empty() && !options.tpu.empty())
    fail(KILN_INVALID_ARGUMENT, "give --gpu or --tpu, not both");
  if (!options.topology.empty() && options.tpu.empty())
    fail(KILN_INVALID_ARGUMENT, "--topology is for --tpu");
  Accelerator accelerator;
  if (!options.gpu.empty()) accelerator = gpu_named(options.gpu);
  if (!options.tpu.empty()) accelerator = tpu_named(options.tpu, options.topology);

  for (const auto& [label, value] : split_pairs("--node-selector", options.node_selectors)) {
    check_form("--node-selector", label,
               "([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?", 317,
               "a label's name, such as example.com/gpu");
    check_label_value("--node-selector", value);
    accelerator.labels[label] = value;
  }
  return accelerator;
}

Capacity capacity_named(const std::string& name) {
  const Words names{"on-demand", "spot", "flex", "queued"};
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail(KILN_INVALID_ARGUMENT, "--capacity is '{}'; give {}", name, join(names));
  return static_cast<Capacity>(found - names.begin());
}

}  // namespace

Nodes::Nodes(const ClusterOptions& options)
    : accelerator(accelerator_for(options)), capacity(capacity_named(options.capacity)) {
  if (starts_flexibly() && !has_accelerator())
    fail(KILN_INVALID_ARGUMENT, "--capacity {} provisions accelerators; give --gpu or --tpu",
         options.capacity);
  if (capacity != Capacity::kOnDemand && accelerator.kind == kAmd)
    fail(KILN_INVALID_ARGUMENT,
         "--capacity {} is GKE's, which has no AMD GPUs; choose their nodes with --node-selector",
         options.capacity);
  if (capacity == Capacity::kQueued && accelerator.kind == kTpu && accelerator.hosts == 1)
    fail(KILN_INVALID_ARGUMENT, "--capacity queued takes no single-host TPU slice, such as {}; use flex",
         accelerator.topology);
}

// Google's table of consumption options offers the A3 Ultra and A4 machines in every way but on demand.
bool Nodes::need_reserving() const {
  return capacity == Capacity::kOnDemand &&
         (accelerator.machine_type.starts_with("a3-ultragpu") || accelerator.machine_type.starts_with("a4-"));
}

Labels Nodes::selector() const {
  Labels labels = accelerator.labels;
  if (capacity == Capacity::kSpot) labels["cloud.google.com/gke-spot"] = "true";
  if (starts_flexibly()) labels["cloud.google.com/gke-flex-start"] = "true";
  if (capacity == Capacity::kQueued) labels["cloud.google.com/gke-queued"] = "true";
  return labels;
}

Words Nodes::taints() const {
  Words keys;
  if (has_accelerator()) keys.push_back(accelerator.resource);
  if (capacity == Capacity::kSpot) keys.emplace_back("cloud.google.com/gke-spot");
  if (capacity == Capacity::kQueued) keys.emplace_back("cloud.google.com/gke-queued");
  return keys;
}

}  // namespace kiln::core
