// Times decode steps and a prefill, with random weights.
#include <bit>
#include <chrono>
#include <iostream>
#include <kiln/ops/embedding.hpp>
#include <map>
#include <numeric>
#include <random>

#include "engine.hpp"
#include "json.hpp"

namespace llm {
namespace {

// Fills tensors at the speed of the device's memory: each row is a random window on a small pool of values.
class RandomFill {
 public:
  explicit RandomFill(const Platform& platform)
      : platform_(platform), windows_(platform.device, kiln::i32, {2 * kWindows}) {
    std::vector<int> windows(2 * kWindows);
    for (int& window : windows) window = static_cast<int>(random_() % kWindows);
    windows_.upload(windows);
  }

  // The deviation does not apply to 8-bit floats, which are near 1, or to 4-bit codes.
  void operator()(const Tensor& to, float mean, float deviation) {
    const kiln::DType type = to.dtype();
    const auto key = std::tuple(type.code, mean, deviation);
    if (!pools_.contains(key)) pools_.emplace(key, pool_of(type, mean, deviation));
    const Tensor bytes(to.data(), to.device(), kiln::u8, {});
    const Size size =
        std::accumulate(to.shape().begin(), to.shape().end(), Size{type.bits / 8}, std::multiplies{});
    for (Size done = 0; done < size;) {
      const Size width = std::min(size - done, kRowBytes), rows = std::min((size - done) / width, kWindows);
      kiln::embedding(platform_.runtime, view(windows_, {rows}, static_cast<Size>(random_() % kWindows)),
                      view(pools_.at(key), {kWindows, width}, 0, {16, 1}), view(bytes, {rows, width}, done));
      done += rows * width;
    }
  }

 private:
  // There are more windows than tokens in a vocabulary, so that few logits are equal.
  static constexpr Size kWindows = 1 << 18, kRowBytes = 2048;

  Buffer pool_of(kiln::DType type, float mean, float deviation) {
    std::vector<std::uint32_t> words(((16 * kWindows) + kRowBytes) / 4);
    std::normal_distribution<float> normal;
    const auto number = [&] { return std::bit_cast<std::uint32_t>(mean + (deviation * normal(random_))); };
    for (std::uint32_t& word : words) {
      if (type.code == KILN_FLOAT) word = number();
      if (type.code == KILN_BFLOAT) word = (number() >> 16) | (number() & 0xffff0000);
      if (type.code == KILN_F8_E4M3) word = (static_cast<std::uint32_t>(random_()) & 0x8f8f8f8f) | 0x30303030;
      // Codes from 1 to 15 are centred on the zero point.
      for (int i = 0; type.code == KILN_INT && i < 8; ++i)
        word = (word << 4) | static_cast<std::uint32_t>(1 + (random_() % 15));
    }
    Buffer pool(platform_.device, kiln::u8, {4 * std::ssize(words)});
    pool.upload(words);
    return pool;
  }

  const Platform& platform_;
  std::mt19937 random_{1};
  Buffer windows_;
  std::map<std::tuple<std::uint8_t, float, float>, Buffer> pools_;
};

// The median of three, after one that warms up.
double microseconds(const std::function<void()>& work) {
  std::array<double, 4> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    work();
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(times.begin() + 1, times.end());
  return times[2];
}

// What one rank must read in a step. With even routing, a token misses an expert with the chance `missed`.
double floor_bytes(const Weights& weights, Size sequences, Size context) {
  const Config& c = weights.config;
  const Layer& layer = weights.layers[0];
  const double missed = c.experts > 0 ? 1 - (c.experts_a_token / static_cast<double>(c.experts)) : 0;
  const double mlp =
      static_cast<double>(layer.gate_up.bytes() + layer.down.bytes()) * (1 - std::pow(missed, sequences));
  const Size rest = layer.qkv.bytes() + layer.out.bytes() + (2 * c.experts * c.width) +
                    (4 * sequences * context * c.kv_width());
  return (static_cast<double>(c.layers) * (mlp + static_cast<double>(rest))) +
         static_cast<double>(weights.head().bytes());
}

// Each has shuffled pages for the whole context.
std::vector<Sequence> random_sequences(const Settings& settings, Size length, Size vocabulary) {
  std::mt19937 random(2);
  const Size each = pages_for(settings.context);
  std::vector<int> pages(settings.batch * each);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, random);
  std::vector<Sequence> sequences;
  for (Size i = 0; i < settings.batch; ++i) {
    sequences.push_back(
        {std::vector<int>(length), {pages.begin() + (i * each), pages.begin() + ((i + 1) * each)}, i});
    for (int& token : sequences.back().tokens) token = static_cast<int>(random() % vocabulary);
  }
  return sequences;
}

}  // namespace

void benchmark(Platform& platform, const Config& config, const Settings& settings, const Benchmark& plan) {
  RandomFill fill(platform);
  // Every format's matrices get a deviation of about 0.02, and the logits one of 2 or 3.
  const Weights weights = load_weights(platform, config, [&](const Part& part, const Tensor& to) {
    const auto is = [&](const char* word) { return part.name.find(word) != std::string::npos; };
    if (is("norm")) return fill(to, 1, 0);
    if (is("scale")) return fill(to, config.format == Format::kInt4 ? 0.005F : 0.02F, 0);
    fill(to, 0, is("layers") ? 0.02F : 0.05F);
  });
  // It times `work` on sequences of that length, which may add `steps` tokens to each.
  const auto measure = [&](Size batch, Size length, Size steps, Size chunk, const auto& work, Json line) {
    require(batch > 0 && length > 1 && length + steps <= config.max_positions, "{} does not fit the model",
            line.dump());
    Engine engine(platform, weights,
                  {batch, length + steps, chunk, 0, settings.temperature, settings.top_p, settings.top_k});
    fill(engine.model().cache(), 0, 1);
    std::vector<Sequence> sequences = random_sequences(engine.settings(), length, config.vocabulary);
    line["us"] = microseconds([&] {
                   std::vector<Sequence*> all;
                   for (Sequence& sequence : sequences)
                     sequence.tokens.resize(length), all.push_back(&sequence);
                   work(engine, all);
                 }) /
                 static_cast<double>(steps);
    line["scratch_bytes"] = engine.scratch_bytes();
    if (platform.rank == 0) std::cout << line << '\n' << std::flush;
  };
  for (const auto& [batch, context] : plan.shapes) {
    // The sequences grow, so they begin short of the context and end beyond it. No prompt needs a kernel.
    measure(batch, context - (plan.steps / 2), plan.steps, 0,
            [&](Engine& engine, const auto& all) { engine.decode(all, plan.steps); },
            {{"sequences", batch},
             {"context", context},
             {"floor_bytes", std::llround(floor_bytes(weights, batch, context))}});
  }
  if (plan.prompt > 0)
    measure(1, plan.prompt, 1, settings.chunk,
            [](Engine& engine, const auto& all) { engine.prefill(*all[0]); }, {{"prefill", plan.prompt}});
}

}  // namespace llm
