// The shapes that gemm's benchmarks run, and how they take turns.
#pragma once

#include <cmath>
#include <random>

#include "runtime/base/csv.hpp"
#include "runtime/base/text.hpp"
#include "runtime/measure/averages.hpp"
#include "runtime/measure/timing.hpp"
#include "runtime/tune/shapes.hpp"
#include "tools/common/words.hpp"

namespace kiln::core {

// M is even on a logarithmic scale from 1 to 8192. N and K are those of a layer of some model.
inline std::string drawn_gemm_shapes(std::uint64_t seed, int count) {
  struct Model {
    int hidden, heads, kv_heads, head_size, inner;
  };
  constexpr auto kModels = std::to_array<Model>({
      {2048, 32, 8, 64, 8192},    // Llama 3.2 1B
      {3072, 24, 8, 128, 8192},   // Llama 3.2 3B
      {4096, 32, 8, 128, 14336},  // Llama 3.1 8B
      {8192, 16, 2, 128, 7168},   // Llama 3.1 70B, on four GPUs
      {1536, 12, 2, 128, 8960},   // Qwen2.5 1.5B
      {3584, 28, 4, 128, 18944},  // Qwen2.5 7B
      {2560, 32, 8, 128, 9728},   // Qwen3 4B
      {5120, 40, 8, 128, 17408},  // Qwen3 14B
      {2560, 8, 4, 256, 10240},   // Gemma 3 4B
      {3840, 16, 8, 256, 15360},  // Gemma 3 12B
      {3072, 32, 32, 96, 8192},   // Phi-3 mini
      {2880, 64, 8, 64, 2880},    // gpt-oss
  });
  std::mt19937_64 random(seed);
  std::string csv = "M,N,K\n";
  for (int i = 0; i < count; ++i) {
    const auto [hidden, heads, kv_heads, size, inner] = kModels[random() % kModels.size()];
    const std::array<std::pair<int, int>, 4> layers{{{(heads + (2 * kv_heads)) * size, hidden},
                                                     {hidden, heads * size},
                                                     {2 * inner, hidden},
                                                     {hidden, inner}}};
    const auto [n, k] = layers[random() % layers.size()];
    const double m = std::exp2(std::uniform_real_distribution(0.0, 13.0)(random));
    csv += fmt::format("{},{},{}\n", std::lround(m), n, k);
  }
  return csv;
}

// `source` is a CSV file, a seed for 160 shapes, or SEED:COUNT. The settings are NAME=VALUE.
inline std::vector<Assignments> gemm_calls(const Module& gemm, const std::string& source,
                                           std::span<char* const> settings) {
  Assignments given;
  for (const char* word : settings) given.push_back(split_pair("a setting", word));
  ShapeList list(gemm, given);
  if (source.find_first_not_of("0123456789:") == std::string::npos) {
    const std::vector<std::string> parts = split(source, ':');
    list.add_csv(drawn_gemm_shapes(std::stoull(parts.at(0)), parts.size() > 1 ? std::stoi(parts[1]) : 160),
                 "the drawn shapes");
  } else {
    list.add_csv(CsvReader::read_bytes(source), source);
  }
  std::vector<Assignments> calls;
  for (const Shape& shape : list.shapes()) calls.push_back(shape.calls().front());
  return calls;
}

// Each timer's median in microseconds, over rounds in which their order turns.
inline std::vector<double> microseconds_in_turns(std::span<const Timer> timers, std::size_t rounds) {
  std::vector<std::vector<double>> times(timers.size());
  for (std::size_t turn = 0; turn < timers.size() * rounds; ++turn) {
    const std::size_t side = (turn + (turn / timers.size())) % timers.size();
    times[side].push_back(1e6 * timers[side].seconds());
  }
  std::vector<double> medians(times.size());
  std::ranges::transform(times, medians.begin(), [](const std::vector<double>& all) { return median(all); });
  return medians;
}

}  // namespace kiln::core
