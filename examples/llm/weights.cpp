#include "weights.hpp"

#include <kiln/ops/w4.hpp>

namespace llm {
namespace {

// Projections of one input, which become one matrix. The sizes are one rank's.
struct Fused {
  std::string prefix;
  std::vector<std::pair<const char*, Size>> rows;
  Size columns;
  // The ranks share the rows of a block's first product and the columns of its second, whose results add up.
  bool shares_columns = false;
  Size experts = 0;
};

// One of the tensors that a projection is stored as. An element stands for so many rows and columns of it.
struct Stored {
  const char* suffix;
  kiln::DType type;
  Size rows = 1, columns = 1;  // 0 columns stand for the whole row
};

struct Loader {
  Buffer whole(const std::string& name, const kiln::Dims& shape) const {
    Buffer buffer(platform.device, kiln::bf16, shape);
    const Size rows = shape.size() == 2 ? shape[0] : 1, columns = shape[shape.size() - 1];
    source({name + ".weight", rows, columns}, view(buffer, {rows, columns}));
    return buffer;
  }

  Buffer stack(const Fused& fused, const Stored& stored) const {
    const Size unit = stored.columns != 0 ? stored.columns : fused.columns, columns = fused.columns / unit;
    std::vector<Size> shape{0};
    for (const auto& [name, rows] : fused.rows) {
      require(rows % stored.rows == 0 && fused.columns % unit == 0,
              "{}{}: a rank's {} x {} is not whole blocks of {} x {}", fused.prefix, name, rows,
              fused.columns, stored.rows, unit);
      shape[0] += rows / stored.rows;
    }
    if (stored.columns != 0) shape.push_back(columns);
    if (fused.experts > 0) shape.insert(shape.begin(), fused.experts);
    Buffer buffer(platform.device, stored.type, shape);
    for (Size expert = 0, filled = 0; expert < std::max<Size>(fused.experts, 1); ++expert) {
      const std::string prefix =
          fused.experts > 0 ? fmt::format("{}experts.{}.", fused.prefix, expert) : fused.prefix;
      for (const auto& [name, all_rows] : fused.rows) {
        const Size rows = all_rows / stored.rows;
        Part part{fmt::format("{}{}.{}", prefix, name, stored.suffix), rows, columns};
        if (!fused.shares_columns)
          part.rows *= platform.ranks, part.first_row = platform.rank * rows;
        else if (stored.columns != 0)
          part.columns *= platform.ranks, part.first_column = platform.rank * columns;
        source(part, view(buffer, {rows, columns}, std::exchange(filled, filled + (rows * columns))));
      }
    }
    return buffer;
  }

  Matrix four_bits(const Fused& fused) const {
    const Buffer codes = stack(fused, {"weight_packed", kiln::i32, 1, 8});
    const Buffer scales = stack(fused, {"weight_scale", kiln::bf16, 1, config.group_size});
    const auto allocate = [&](kiln::DType type, Size rows, Size columns) {
      return Buffer(platform.device, type,
                    fused.experts > 0 ? kiln::Dims{fused.experts, rows, columns} : kiln::Dims{rows, columns});
    };
    const kiln::PackedW4Sizes sizes(codes.shape()[fused.experts > 0 ? 1 : 0], fused.columns,
                                    kiln::W4Kind::kInt4, config.group_size);
    Buffer packed = allocate(kiln::u8, sizes.rows, sizes.row_bytes),
           packed_scales = allocate(kiln::bf16, sizes.groups, sizes.rows);
    kiln::pack_w4(platform.runtime,
                  {kiln::W4Format::kPackQuantized, codes, scales, nullptr, config.group_size},
                  {packed, packed_scales});
    platform.device.synchronize();
    return {std::move(packed), std::move(packed_scales)};
  }

  Matrix matrix(const Fused& fused) const {
    if (config.format == Format::kBf16) return {stack(fused, {"weight", kiln::bf16})};
    if (config.format == Format::kInt4) return four_bits(fused);
    const Stored by_row{"weight_scale", kiln::f32, 1, 0}, by_block{"weight_scale_inv", kiln::f32, 128, 128};
    return {stack(fused, {"weight", kiln::f8_e4m3}),
            stack(fused, config.format == Format::kFp8Rows ? by_row : by_block)};
  }

  Layer layer(const std::string& prefix) const {
    const Size width = config.width, q = config.q_width(), kv = config.kv_width(),
               middle = config.intermediate;
    const std::string attention = prefix + "self_attn.", mlp = prefix + "mlp.";
    Layer layer{whole(prefix + "input_layernorm", {width}),
                whole(prefix + "post_attention_layernorm", {width}),
                matrix({attention, {{"q_proj", q}, {"k_proj", kv}, {"v_proj", kv}}, width}),
                matrix({attention, {{"o_proj", width}}, q, true}),
                matrix({mlp, {{"gate_proj", middle}, {"up_proj", middle}}, width, false, config.experts}),
                matrix({mlp, {{"down_proj", width}}, middle, true, config.experts})};
    if (config.has_head_norms) {
      layer.q_norm = whole(attention + "q_norm", {config.head_size});
      layer.k_norm = whole(attention + "k_norm", {config.head_size});
    }
    if (config.experts > 0) layer.router = whole(mlp + "gate", {config.experts, width});
    return layer;
  }

  const Platform& platform;
  const Config& config;
  const Source& source;
};

}  // namespace

Weights load_weights(const Platform& platform, const Config& config, const Source& source) {
  const Loader load{platform, config, source};
  const kiln::Dims table{config.vocabulary, config.width};
  Weights weights{config, load.whole("model.embed_tokens", table), load.whole("model.norm", {config.width})};
  if (!config.is_tied) weights.own_head = load.whole("lm_head", table);
  for (Size i = 0; i < config.layers; ++i)
    weights.layers.push_back(load.layer(fmt::format("model.layers.{}.", i)));
  platform.device.synchronize();
  return weights;
}

}  // namespace llm
