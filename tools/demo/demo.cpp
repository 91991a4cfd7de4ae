// kiln-demo FIXTURE [--first-call-only]: samples words from GPT-2's real logits, through the public API.
#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <kiln/ops/sample.hpp>

#include "runtime/base/json.hpp"
#include "tools/common/safetensors.hpp"

namespace {

using kiln::core::HostTensor;
using kiln::core::Json;
using kiln::core::SafetensorsFile;

std::vector<std::string> read_vocabulary(const SafetensorsFile& fixture) {
  const std::string text = fixture.read("word_bytes").bytes;
  std::vector<std::string> words;
  std::size_t begin = 0;
  for (const char length : fixture.read("word_lengths").bytes) {
    words.push_back(text.substr(begin, static_cast<unsigned char>(length)));
    begin += words.back().size();
  }
  return words;
}

std::string printable(const std::string& word) {
  std::string text;
  for (const char c : word.substr(word.starts_with(' ') ? 1 : 0))
    text += c == '\n' ? "\\n" : std::string(1, c);
  return text;
}

void run_demo(const SafetensorsFile& fixture, bool first_call_only) {
  const HostTensor captured = fixture.read("logits");
  const kiln::Device device = kiln::Device::find();
  kiln::Buffer logits(device, kiln::f32, captured.layout.shape);
  logits.upload(captured.bytes);
  const kiln::Buffer tokens(device, kiln::i32, {logits.shape()[0]});

  const auto start = std::chrono::steady_clock::now();
  const kiln::Runtime runtime;
  kiln::sample(runtime, logits, tokens, {.temperature = 0});
  const std::chrono::duration<double, std::milli> first_call = std::chrono::steady_clock::now() - start;
  const kiln_stats stats = runtime.stats();
  const kiln_device_info info = device.info();
  if (!first_call_only) {
    fmt::print("Device: {} ({}, {}), running the {} variant\n", info.name, info.model, info.target,
               runtime.op("sample").query({logits, tokens}).variant);
  }
  fmt::print("{} process's first call: {:.1f} ms (compiles: {}, taking {:.2f} s; cache hits: {})\n",
             first_call_only ? "A second" : "This", first_call.count(), stats.compiles, stats.compile_seconds,
             stats.disk_hits);
  if (first_call_only) return;

  const std::vector<std::string> words = read_vocabulary(fixture);
  const std::vector<std::int32_t> greedy = tokens.download<std::int32_t>();
  std::vector<std::string> drawn(greedy.size());
  for (std::uint64_t offset = 0; offset < 6; ++offset) {
    kiln::sample(runtime, logits, tokens,
                 {.temperature = 0.8F, .top_k = 50, .top_p = 0.9F, .seed = 1, .offset = offset});
    const std::vector<std::int32_t> draws = tokens.download<std::int32_t>();
    for (std::size_t row = 0; row < draws.size(); ++row)
      drawn[row] += (offset > 0 ? " | " : "") + printable(words.at(draws[row]));
  }
  const Json prompts = Json::parse(fixture.metadata().at("prompts"), {.depth = 1, .values = 100});
  fmt::print("\nGPT-2's next word: greedy, then six draws at temperature 0.8, top-k 50, top-p 0.9\n");
  for (std::size_t row = 0; row < greedy.size(); ++row) {
    fmt::print("  {} ...\n      {:<10} {}\n", prompts.items().at(row).string(),
               printable(words.at(greedy[row])), drawn[row]);
  }
  fmt::print("\n");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw std::invalid_argument("usage: kiln-demo FIXTURE [--first-call-only]");
    run_demo(SafetensorsFile(argv[1]), argc > 2 && std::string_view(argv[2]) == "--first-call-only");
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "kiln-demo: %s\n", error.what());
    return 1;
  }
}
