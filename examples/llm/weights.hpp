// One rank's share of a model's weights, on its device, and laid out as the operators take them.
#pragma once

#include <functional>

#include "config.hpp"
#include "platform.hpp"

namespace llm {

// A rectangle of a checkpoint's tensor. A vector counts as one row.
struct Part {
  std::string name;
  Size rows, columns;  // of the whole tensor
  Size first_row = 0, first_column = 0;
};

// Fills a packed matrix with the part of that size.
using Source = std::function<void(const Part&, const Tensor& to)>;

// [N, K], or for experts [E, N, K]. Four-bit values and their scales are as pack_w4 leaves them.
struct Matrix {
  Size bytes() const { return static_cast<Size>(values.bytes() + (scales ? scales->bytes() : 0)); }

  Buffer values;
  std::optional<Buffer> scales{};
};

struct Layer {
  Buffer attention_norm, mlp_norm;
  Matrix qkv, out, gate_up, down;
  std::optional<Buffer> q_norm{}, k_norm{}, router{};
};

struct Weights {
  const Buffer& head() const { return own_head ? *own_head : embedding; }

  Config config;
  Buffer embedding, norm;
  std::optional<Buffer> own_head{};
  std::vector<Layer> layers{};
};

Weights load_weights(const Platform& platform, const Config& config, const Source& source);

// From the safetensors files of a folder. It holds only a few megabytes of them in host memory at a time.
Weights read_checkpoint(const Platform& platform, const Config& config, const std::filesystem::path& folder);

}  // namespace llm
