#include "config.hpp"

#include <numbers>

#include "json.hpp"

namespace llm {
namespace {

// A setting that this program does not implement must be absent, or have its usual value.
void require_usual(const Json& object, const Json& usual) {
  for (const auto& [name, value] : usual.items()) {
    const Json given = member(object, name.c_str(), value);
    require(given == value, "config.json: {} is {}, and only {} is supported", name, given.dump(),
            value.dump());
  }
}

double positive(const Json& object, const char* name, const Json& otherwise = {}) {
  const Json value = member(object, name, otherwise);
  require(value.is_number() && value > 0, "config.json: {} is {}, and must be positive", name, value.dump());
  return value;
}

std::vector<double> frequencies_of(const Json& config, Size head_size) {
  const Json rope = member(config, "rope_scaling", member(config, "rope_parameters"));
  const Json scheme = member(rope, "rope_type", member(rope, "type", "default"));
  require(scheme == "default" || scheme == "llama3",
          "config.json: the rope_type {} is unknown; default and llama3 are known", scheme.dump());
  require_usual(rope, {{"partial_rotary_factor", 1}});
  const double theta = positive(rope, "rope_theta", member(config, "rope_theta", 10000));
  std::vector<double> frequencies;
  for (Size pair = 0; pair < head_size / 2; ++pair) {
    double frequency = std::pow(theta, -2 * static_cast<double>(pair) / static_cast<double>(head_size));
    if (scheme == "llama3") {
      const double low = positive(rope, "low_freq_factor"), high = positive(rope, "high_freq_factor");
      const double turns =
          positive(rope, "original_max_position_embeddings") * frequency / (2 * std::numbers::pi);
      const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
      frequency *= kept + ((1 - kept) / positive(rope, "factor"));
    }
    frequencies.push_back(frequency);
  }
  return frequencies;
}

void read_format(const Json& quantization, Config& config) {
  if (quantization.is_null()) return;
  const Json method = member(quantization, "quant_method"), groups = member(quantization, "config_groups");
  if (method == "fp8") {
    require_usual(quantization, {{"weight_block_size", {128, 128}}});
    config.format = Format::kFp8Blocks;
    return;
  }
  require(
      method == "compressed-tensors" && groups.size() == 1,
      "config.json: the quant_method {} is unknown; fp8, and compressed-tensors with one group, are known",
      method.dump());
  const Json weights = member(groups.front(), "weights");
  if (member(weights, "type") == "float") {
    require_usual(weights, {{"num_bits", 8}, {"strategy", "channel"}});
    config.format = Format::kFp8Rows;
  } else {
    require_usual(weights, {{"num_bits", 4}, {"strategy", "group"}, {"symmetric", true}});
    config.format = Format::kInt4;
    config.group_size =
        static_cast<int>(integer(member(weights, "group_size"), "config.json: group_size", 32, 128));
  }
}

}  // namespace

Config::Config(const std::filesystem::path& folder, int ranks) {
  const Json config = read_json(folder / "config.json"), type = member(config, "model_type");
  require(type == "llama" || type == "qwen3" || type == "qwen3_moe",
          "config.json: the model_type {} is unknown; llama, qwen3 and qwen3_moe are known", type.dump());
  require_usual(config, {{"hidden_act", "silu"},
                         {"attention_bias", false},
                         {"mlp_bias", false},
                         {"use_sliding_window", false},
                         {"partial_rotary_factor", 1},
                         {"decoder_sparse_step", 1},
                         {"mlp_only_layers", Json::array()}});
  // No product of two of these can overflow.
  const auto size = [&](const char* name, const Json& otherwise = {}, Size most = 1 << 24) {
    return integer(member(config, name, otherwise), fmt::format("config.json: {}", name), 1, most);
  };
  layers = size("num_hidden_layers"), width = size("hidden_size"), vocabulary = size("vocab_size");
  heads = size("num_attention_heads"), kv_heads = size("num_key_value_heads", heads);
  head_size = size("head_dim", width / heads, 512), max_positions = size("max_position_embeddings");
  intermediate = size(type == "qwen3_moe" ? "moe_intermediate_size" : "intermediate_size");
  if (type == "qwen3_moe") {
    experts = size("num_experts", member(config, "num_local_experts"), 2048);
    experts_a_token = static_cast<int>(size("num_experts_per_tok", {}, experts));
  }
  require(heads % kv_heads == 0 && head_size % 2 == 0,
          "config.json: {} heads of {} cannot share {} key heads, or be rotated", heads, head_size, kv_heads);
  require(kv_heads % ranks == 0 && intermediate % ranks == 0,
          "{} ranks cannot share {} key heads and an intermediate size of {}", ranks, kv_heads, intermediate);
  heads /= ranks, kv_heads /= ranks, intermediate /= ranks;

  renormalizes = member(config, "norm_topk_prob") == true;
  has_head_norms = type != "llama";
  is_tied = member(config, "tie_word_embeddings") == true;
  epsilon = static_cast<float>(positive(config, "rms_norm_eps", 1e-6));
  frequencies = frequencies_of(config, head_size);
  read_format(member(config, "quantization_config"), *this);

  const auto generation = folder / "generation_config.json";
  // A loop over a number visits it once, so this takes one id or a list.
  for (const Json& token : member(exists(generation) ? read_json(generation) : Json(), "eos_token_id",
                                  member(config, "eos_token_id")))
    stop_tokens.push_back(static_cast<int>(integer(token, "eos_token_id", 0, INT32_MAX)));
}

}  // namespace llm
