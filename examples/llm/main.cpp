// A language model on Kiln's public API alone. docs/llm.md describes it.
#include <CLI/CLI.hpp>
#include <chrono>
#include <fstream>

#include "engine.hpp"

namespace llm {
namespace {

struct Options {
  std::string folder, device, requests, format;
  Settings settings;
  Benchmark benchmark;
};

const std::map<std::string, Format>& formats() {
  static const std::map<std::string, Format> names{{"bf16", Format::kBf16},
                                                   {"fp8", Format::kFp8Rows},
                                                   {"fp8_blocks", Format::kFp8Blocks},
                                                   {"int4", Format::kInt4}};
  return names;
}

void declare(CLI::App& app, Options& options) {
  Settings& settings = options.settings;
  const CLI::Range size(1, 1 << 24);
  app.option_defaults()->always_capture_default();
  app.add_option("folder", options.folder, "A model's folder, as Hugging Face has it")->required();
  app.add_option("--device", options.device, "cuda:N, hip:N or cpu; by default a GPU if there is one");
  app.add_option("--requests", options.requests, "A file of JSON lines, in place of standard input");
  app.add_option("--batch", settings.batch, "The most requests that are decoded at once")->check(size);
  app.add_option("--context", settings.context, "The most tokens in a prompt and its answer")->check(size);
  app.add_option("--chunk", settings.chunk, "The most tokens of a prompt in one pass")->check(size);
  app.add_option("--cache-tokens", settings.cache_tokens, "The cache's size; by default batch x context")
      ->check(size);
  app.add_option("--temperature", settings.temperature, "0 is greedy")->check(CLI::Range(0.0, 1e6));
  app.add_option("--top-p", settings.top_p)->check(CLI::Range(0.0, 1.0));
  app.add_option("--top-k", settings.top_k, "0 keeps all tokens");
  app.add_flag("--logits", settings.keeps_logits, "Also print each new token's logits");
  CLI::App* timing =
      app.add_subcommand("bench", "Time random weights of the shapes in config.json")->fallthrough();
  timing->add_option("--step", options.benchmark.shapes, "SEQUENCESxCONTEXT, once or more")
      ->delimiter('x')
      ->check(size);
  timing->add_option("--steps", options.benchmark.steps, "The steps in a run")
      ->check(CLI::Range(Size{1}, Engine::kMostSteps));
  timing->add_option("--prefill", options.benchmark.prompt, "The tokens of a prompt")->check(size);
  timing->add_option("--weights", options.format, "In place of the config's format")
      ->check(CLI::IsMember(formats()));
}

bool generate(Platform& platform, const Config& config, const Options& options) {
  require(!options.requests.empty() || platform.ranks == 1,
          "only one rank has standard input, so give --requests");
  std::ifstream file(options.requests);
  require(options.requests.empty() || (file.is_open() && !std::filesystem::is_directory(options.requests)),
          "{} is missing or unreadable", options.requests);
  const Weights weights = read_checkpoint(platform, config, options.folder);
  const auto loaded = std::chrono::steady_clock::now();
  Engine engine(platform, weights, options.settings);
  const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - loaded;
  const bool all_are_good = serve(engine, config, file.is_open() ? file : std::cin, platform.rank == 0);
  const kiln_stats stats = platform.runtime.stats();
  if (platform.rank == 0) {
    fmt::print(
        stderr,
        "{}: ready {:.2f} s after the weights; {} kernels compiled, {} from bundles; {} MiB of scratch\n",
        platform.device.info().model, waited.count(), stats.compiles, stats.bundle_hits,
        engine.scratch_bytes() >> 20);
  }
  return all_are_good;
}

}  // namespace
}  // namespace llm

int main(int argc, char** argv) try {
  CLI::App app("Reads requests of token ids, and writes the tokens that a model adds to each.");
  llm::Options options;
  llm::declare(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  llm::Platform platform(options.device);
  llm::Config config(options.folder, platform.ranks);
  bool succeeded = true;
  if (app.got_subcommand("bench")) {
    if (!options.format.empty()) config.format = llm::formats().at(options.format);
    llm::benchmark(platform, config, options.settings, options.benchmark);
  } else {
    succeeded = llm::generate(platform, config, options);
  }
  platform.finish();
  return succeeded ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "llm: %s\n", error.what());
  return 2;
}
