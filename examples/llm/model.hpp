// The transformer, as calls of Kiln's operators.
#pragma once

#include <kiln/ops/gemm.hpp>

#include "weights.hpp"

namespace llm {

// This is vLLM's usual size, and a multiple of 8 lets attention load pages with TMA.
constexpr int kPageSize = 16;

constexpr Size pages_for(Size tokens) { return (tokens + kPageSize - 1) / kPageSize; }

// The tokens of one pass: a chunk of a prompt, or one token of each sequence.
struct Batch {
  Tensor positions, slots, page_table, kv_lens;
  const Tensor* q_offsets = nullptr;
};

class Model {
 public:
  Model(Platform& platform, const Weights& weights, Size most_tokens, Size context, Size pages);

  // Goes through the passes without launching anything, and compiles all their kernels side by side.
  void prepare(const std::function<void()>& passes);
  void run(const char* module, kiln::Args args);

  // The residual stream. It holds the embeddings before `forward`, and the last layer's results after it.
  Tensor x(Size tokens, Size first = 0) const {
    return view(x_, {tokens, config_.width}, first * config_.width);
  }
  void forward(const Batch& batch);
  void head(const Tensor& x, const Tensor& logits);

  const Buffer& cache() const { return cache_; }
  Size scratch_bytes() const;

 private:
  void layer(const Layer& layer, const Tensor& k_cache, const Tensor& v_cache, const Batch& batch);
  void norm(const Tensor& x, const Tensor& weight, const Tensor& y);
  void linear(const Tensor& a, const Matrix& w, const Tensor& y, kiln::GemmOptions options = {});
  void normed_linear(const Tensor& x, const Tensor& weight, const Matrix& w, const Tensor& y,
                     kiln::GemmOptions options = {});
  void experts(const Layer& layer, const Tensor& normed, const Tensor& x, const Tensor* residual);
  void add_up_ranks(const Tensor& x);

  Platform& platform_;
  const Weights& weights_;
  const Config& config_;
  Buffer cache_;  // [layers, 2, pages, kPageSize, key heads, head size]
  Buffer cos_sin_, x_, normed_, attended_;
  Buffer wide_;  // It holds q, k and v, and later in the layer the gated product.
  Buffer scores_, expert_ids_, expert_weights_, workspace_;
  std::size_t workspace_bytes_ = 0;
  bool is_preparing_ = false;
};

}  // namespace llm
