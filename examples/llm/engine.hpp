// Extends sequences of tokens: a prompt in chunks, and then many sequences at once, with one graph.
#pragma once

#include "model.hpp"

namespace llm {

struct Settings {
  Size batch = 1;         // the sequences of a decode step
  Size context = 4096;    // the most tokens in one sequence
  Size chunk = 3072;      // the most tokens of a prompt in one pass
  Size cache_tokens = 0;  // 0 stands for batch * context
  float temperature = 0, top_p = 1;
  int top_k = 0;
  bool keeps_logits = false;
};

struct Sequence {
  std::vector<int> tokens;  // The last is not in the cache yet.
  std::vector<int> pages{};
  Size seed = 0;
  std::vector<std::vector<float>> logits{};  // for each new token, with Settings::keeps_logits
};

class Engine {
 public:
  // The device keeps so many tokens of each sequence, which bounds the steps of one call of `decode`.
  static constexpr Size kMostSteps = 256;

  Engine(Platform& platform, const Weights& weights, const Settings& settings);
  Engine(const Engine&) = delete;

  // Each adds tokens to the sequences, whose pages must have room for all but the last.
  void prefill(Sequence& sequence);
  void decode(std::span<Sequence* const> sequences, Size steps);

  const Settings& settings() const { return settings_; }
  const Model& model() const { return model_; }
  Size scratch_bytes() const { return model_.scratch_bytes() + static_cast<Size>(logits_.bytes()); }

 private:
  Size padded(Size tokens) const;
  void queue_chunk(Size tokens);
  void queue_sampling(const Tensor& x, const Tensor& positions);
  void queue_step();
  void upload_sequences(std::span<Sequence* const> sequences);
  std::vector<int> collect(std::span<Sequence* const> sequences);

  Platform& platform_;
  const Weights& weights_;
  Settings settings_;
  Model model_;
  Buffer tokens_, positions_, slots_;  // for each token of a pass
  Buffer q_offsets_, kv_lens_, page_table_, seeds_, history_, logits_;
  std::function<void()> step_;
};

// Answers each line of JSON with one on standard output, and says whether all were good.
bool serve(Engine& engine, const Config& config, std::istream& requests, bool prints);

struct Benchmark {
  std::vector<std::pair<Size, Size>> shapes{};  // sequences and context
  Size steps = 128, prompt = 0;
};

// Prints a line of JSON for each measurement, which is made with random weights.
void benchmark(Platform& platform, const Config& config, const Settings& settings, const Benchmark& plan);

}  // namespace llm
