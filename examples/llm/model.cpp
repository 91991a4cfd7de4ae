#include "model.hpp"

#include <kiln/ops/attention.hpp>
#include <kiln/ops/moe.hpp>
#include <kiln/ops/rope.hpp>
#include <kiln/ops/w4.hpp>

namespace llm {

Model::Model(Platform& platform, const Weights& weights, Size most_tokens, Size context, Size pages)
    : platform_(platform),
      weights_(weights),
      config_(weights.config),
      cache_(platform.device, kiln::bf16,
             {config_.layers, 2, pages, kPageSize, config_.kv_heads, config_.head_size}),
      cos_sin_(platform.device, kiln::f32, {context, config_.head_size}),
      x_(platform.device, kiln::bf16, {most_tokens, config_.width}),
      normed_(platform.device, kiln::bf16, {most_tokens, config_.width}),
      attended_(platform.device, kiln::bf16, {most_tokens, config_.q_width()}),
      wide_(platform.device, kiln::bf16, {most_tokens, std::max(config_.qkv_width(), config_.intermediate)}),
      scores_(platform.device, kiln::f32, {most_tokens, config_.experts}),
      expert_ids_(platform.device, kiln::i32, {most_tokens, config_.experts_a_token}),
      expert_weights_(platform.device, kiln::f32, {most_tokens, config_.experts_a_token}),
      workspace_(platform.device, kiln::u8, {0}) {
  cos_sin_.upload(kiln::rope_table(config_.frequencies, context));
}

void Model::layer(const Layer& layer, const Tensor& k_cache, const Tensor& v_cache, const Batch& batch) {
  const Config& c = config_;
  const Size tokens = batch.positions.shape()[0];
  const auto heads = [&](Size count, Size first) {
    return view(wide_, {tokens, count, c.head_size}, first * c.head_size, {c.qkv_width(), c.head_size, 1});
  };
  const Tensor x = this->x(tokens);
  const Tensor q = heads(c.heads, 0), k = heads(c.kv_heads, c.heads),
               v = heads(c.kv_heads, c.heads + c.kv_heads);
  const Tensor qkv = view(wide_, {tokens, c.qkv_width()}), gated = view(wide_, {tokens, c.intermediate});
  // The ranks' results are added up, so only one of them may include the residual.
  const Tensor* residual = platform_.rank == 0 ? &x : nullptr;

  normed_linear(x, layer.attention_norm, layer.qkv, qkv);
  const kiln::Rotation rotation{.positions = batch.positions,
                                .cos_sin = cos_sin_,
                                .q_weight = if_any(layer.q_norm),
                                .k_weight = if_any(layer.k_norm),
                                .epsilon = c.epsilon};
  run("rope_kv_append", kiln::rope_kv_append_args(q, k, v, rotation, {batch.slots, k_cache, v_cache}));
  const kiln::AttentionOptions paged{.q_offsets = batch.q_offsets,
                                     .page_table = &batch.page_table,
                                     .kv_lens = &batch.kv_lens,
                                     .causal = true};
  run("attention", kiln::attention_args(q, k_cache, v_cache, view(attended_, q.shape()), paged));
  linear(view(attended_, {tokens, c.q_width()}), layer.out, x, {.residual = residual});
  add_up_ranks(x);

  if (c.experts > 0) {
    const Tensor normed = view(normed_, x.shape());
    norm(x, layer.mlp_norm, normed);
    experts(layer, normed, x, residual);
  } else {
    normed_linear(x, layer.mlp_norm, layer.gate_up, gated,
                  {.activation = kiln::Activation::kSilu, .gate = kiln::Gate::kHalves});
    linear(gated, layer.down, x, {.residual = residual});
  }
  add_up_ranks(x);
}

void Model::forward(const Batch& batch) {
  const kiln::Dims shape{cache_.shape()[2], kPageSize, config_.kv_heads, config_.head_size};
  const Size size = shape[0] * kPageSize * config_.kv_width();
  for (Size i = 0; i < config_.layers; ++i)
    layer(weights_.layers[i], view(cache_, shape, 2 * i * size), view(cache_, shape, ((2 * i) + 1) * size),
          batch);
}

void Model::head(const Tensor& x, const Tensor& logits) {
  const Tensor normed = view(normed_, x.shape());
  norm(x, weights_.norm, normed);
  run("gemm", kiln::gemm_args(normed, weights_.head(), logits, {.constant_w = true}));
}

void Model::norm(const Tensor& x, const Tensor& weight, const Tensor& y) {
  run("rmsnorm", kiln::rmsnorm_args(x, weight, y, {.epsilon = config_.epsilon}));
}

// For a few tokens the product does the norm itself, which saves a launch.
void Model::normed_linear(const Tensor& x, const Tensor& weight, const Matrix& w, const Tensor& y,
                          kiln::GemmOptions options) {
  if (x.shape()[0] <= (config_.format == Format::kBf16 ? 16 : config_.format == Format::kFp8Rows ? 8 : 0)) {
    options.norm_weight = &weight, options.epsilon = config_.epsilon;
    return linear(x, w, y, options);
  }
  const Tensor normed = view(normed_, x.shape());
  norm(x, weight, normed);
  linear(normed, w, y, options);
}

void Model::linear(const Tensor& a, const Matrix& w, const Tensor& y, kiln::GemmOptions options) {
  if (config_.format == Format::kInt4) {
    const kiln::GemmW4Options same{.group_size = config_.group_size,
                                   .activation = options.activation,
                                   .gate = options.gate,
                                   .residual = options.residual,
                                   .constant_w = true};
    return run("gemm_w4", kiln::gemm_w4_args(a, {w.values, needed(w.scales)}, y, same));
  }
  if (config_.format == Format::kFp8Rows) options.w_scale = needed(w.scales);
  if (config_.format == Format::kFp8Blocks) options.w_block_scales = &needed(w.scales);
  options.constant_w = true;
  run("gemm", kiln::gemm_args(a, w.values, y, options));
}

void Model::experts(const Layer& layer, const Tensor& normed, const Tensor& x, const Tensor* residual) {
  const Size tokens = x.shape()[0];
  const int chosen = config_.experts_a_token;
  const Tensor scores = view(scores_, {tokens, config_.experts}), ids = view(expert_ids_, {tokens, chosen}),
               weights = view(expert_weights_, {tokens, chosen});
  run("gemm", kiln::gemm_args(normed, needed(layer.router), scores, {.constant_w = true}));
  run("moe_route", kiln::moe_route_args(scores, chosen, weights, ids, {.renormalize = config_.renormalizes}));

  const Tensor *up_scales = if_any(layer.gate_up.scales), *down_scales = if_any(layer.down.scales);
  kiln::MoeExpertsOptions options{.residual = residual};
  if (config_.format == Format::kInt4) {
    const kiln::ExpertWeightsW4 packed{{layer.gate_up.values, needed(layer.gate_up.scales)},
                                       {layer.down.values, needed(layer.down.scales)},
                                       static_cast<int>(config_.intermediate),
                                       kiln::W4Kind::kInt4,
                                       config_.group_size};
    return run("moe_experts_w4", kiln::moe_experts_w4_args({normed, ids, weights}, packed, x, options));
  }
  kiln::ExpertWeights plain{layer.gate_up.values, layer.down.values};
  if (config_.format == Format::kFp8Rows) options.gate_up_scale = up_scales, options.down_scale = down_scales;
  if (config_.format == Format::kFp8Blocks)
    plain.gate_up_block_scales = up_scales, plain.down_block_scales = down_scales;
  run("moe_experts", kiln::moe_experts_args({normed, ids, weights}, plain, x, options));
}

void Model::add_up_ranks(const Tensor& x) {
  if (platform_.peers && !is_preparing_) platform_.peers->all_reduce(x, x, platform_.stream);
}

void Model::run(const char* module, kiln::Args args) {
  const kiln::Op op = platform_.runtime.op(module);
  if (!is_preparing_) return op(args, platform_.stream, workspace_.as_workspace());
  op.prepare_in_background(args);
  workspace_bytes_ = std::max(workspace_bytes_, op.query(args).workspace_bytes);
}

void Model::prepare(const std::function<void()>& passes) {
  is_preparing_ = true;
  passes();
  is_preparing_ = false;
  workspace_ = Buffer(platform_.device, kiln::u8, {static_cast<Size>(workspace_bytes_)});
  platform_.runtime.wait();
}

Size Model::scratch_bytes() const {
  Size bytes = 0;
  for (const Buffer* each :
       {&cos_sin_, &x_, &normed_, &attended_, &wide_, &scores_, &expert_ids_, &expert_weights_, &workspace_})
    bytes += static_cast<Size>(each->bytes());
  return bytes;
}

}  // namespace llm
