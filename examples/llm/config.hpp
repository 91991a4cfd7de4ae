// What a Hugging Face folder says about its model.
#pragma once

#include <filesystem>

#include "common.hpp"

namespace llm {

// How the layers' matrices are stored. The embedding, the head, the routers and the norms are always bf16.
enum class Format : std::uint8_t { kBf16, kFp8Rows, kFp8Blocks, kInt4 };

// The heads and the intermediate size are one rank's share.
struct Config {
  Config(const std::filesystem::path& folder, int ranks);

  Size q_width() const { return heads * head_size; }
  Size kv_width() const { return kv_heads * head_size; }
  Size qkv_width() const { return q_width() + (2 * kv_width()); }

  Size layers, width, heads, kv_heads, head_size, intermediate, vocabulary, max_positions;
  Size experts = 0;
  int experts_a_token = 0;
  bool renormalizes, has_head_norms, is_tied;
  float epsilon;
  std::vector<double> frequencies;
  std::vector<int> stop_tokens;
  Format format = Format::kBf16;
  int group_size = 128;
};

}  // namespace llm
