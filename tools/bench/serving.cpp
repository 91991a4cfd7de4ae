// kiln-serving SEED [PART]...: what a program that serves pays for kernels that it has not met.
//
// The parts are stalls, stand-ins, warm-up and range; by default it runs all. Each starts from an empty
// cache, but for the generic kernels, which come from the usual one. With the stand-in driver on the library
// path, stalls are Kiln's share alone.
#include <fmt/ranges.h>

#include <kiln/deploy.hpp>

#include "runtime/base/new_file.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "tools/bench/gemm_shapes.hpp"

namespace kiln::core {
namespace {

struct DrawnCall {
  std::string module;
  Assignments call;
};

// Half are gemm's, and half attention's, of which two in three are decodes.
std::vector<DrawnCall> drawn_calls(Runtime& runtime, std::uint64_t seed, int count) {
  std::mt19937_64 random(seed);
  const auto one_of = [&](std::initializer_list<int> values) {
    return values.begin()[random() % values.size()];
  };
  const auto from_to = [&](double least, double most) {
    return std::lround(std::exp(std::uniform_real_distribution(std::log(least), std::log(most))(random)));
  };
  std::vector<DrawnCall> calls;
  for (Assignments& call :
       gemm_calls(runtime.modules().find("gemm"), fmt::format("{}:{}", seed, count / 2), {})) {
    calls.push_back({"gemm", std::move(call)});
    const bool decodes = random() % 3 != 0;
    const int size = one_of({64, 96, 128, 256}), kv_heads = one_of({1, 2, 4, 8}), page = one_of({16, 32, 64});
    const long batch = from_to(1, decodes ? 128 : 4), pages = from_to(256, 8192) / page;
    const auto number = [](long value) { return std::to_string(value); };
    calls.push_back({"attention", overridden(runtime.modules().find("attention").cases.front(),
                                             {{"L", number(batch * (decodes ? 1 : pages * page / 2))},
                                              {"B", number(batch)},
                                              {"H", number(long{kv_heads} * one_of({1, 2, 3, 4, 5, 7, 8}))},
                                              {"Hkv", number(kv_heads)},
                                              {"D", number(size)},
                                              {"Dv", number(size)},
                                              {"P", number(batch * pages)},
                                              {"N", number(page)},
                                              {"W", number(pages)}})});
  }
  return calls;
}

class Bench {
 public:
  explicit Bench(std::uint64_t seed) : seed_(seed) {}

  // The tensors hold anything, since only the host's time counts.
  void stalls() {
    const std::string bundle = folder_.path() / "generic.kilnb";
    precompile(kiln::Runtime(), {.modules = {"gemm", "attention"}, .settings = {"T=bf16"}, .generic = true},
               {}, bundle);
    Runtime runtime(
        RuntimeOptions{.cache_dir = empty_cache(), .bundles = bundle, .jit = "background"}.view());
    runtime.preload_bundle(bundle, device_);
    runtime.wait();
    constexpr std::size_t kWorkspaceBytes = std::size_t{64} << 20;
    const DeviceMemory workspace = allocate_on(device_, kWorkspaceBytes);
    std::vector<double> times;
    for (const auto& [module, call] : drawn_calls(runtime, seed_, 200)) {
      Operator& op = runtime.open(module);
      const PackedCall packed(op.module(), call);
      OwnedCall owned(packed.problem);
      for (const auto& [position, layout] : packed.layouts) owned.add_tensor(position, layout, device_);
      const Stopwatch stopwatch;
      op.call(owned.args(), {sizeof(kiln_call_options), nullptr, workspace.get(), kWorkspaceBytes});
      times.push_back(1e3 * stopwatch.seconds());
      device_.synchronize(nullptr);
    }
    fmt::print("{} first calls, {} on stand-ins: median {:.2f} ms, longest {:.2f} ms, {} over 1 ms\n",
               times.size(), runtime.store().stats().stand_in_calls, median(times), std::ranges::max(times),
               std::ranges::count_if(times, [](double each) { return each > 1; }));
  }

  void stand_ins() {
    Runtime runtime;
    const std::vector<DrawnCall> calls = drawn_calls(runtime, seed_, 200);
    for (const auto& [module, call] : calls) {
      for (const std::string& name : {module, module + std::string(kGenericSuffix)})
        runtime.open(name).prepare_in_background(
            PlaceholderCall(runtime.modules().find(name), call, device_.facts().id).args());
    }
    runtime.wait();
    RandomInputs inputs(device_);
    std::map<std::string, std::vector<double>> speeds;
    for (const auto& [module, call] : calls) {
      const Rotation rotation(PackedCall(runtime.modules().find(module), call), device_, inputs);
      const std::array timers{rotation.timer_for(runtime.open(module)),
                              rotation.timer_for(runtime.open(module + std::string(kGenericSuffix)))};
      const std::vector<double> us = microseconds_in_turns(timers, 3);
      fmt::print("{:.2f}  {:8.1f} us  {} {}\n", speeds[module].emplace_back(us[0] / us[1]), us[0], module,
                 describe(call));
    }
    for (const auto& [module, all] : speeds)
      fmt::print("{}'s generic form has {:.2f} of the best kernel's speed; least {:.2f}\n", module,
                 geometric_mean(all), std::ranges::min(all));
  }

  void warm_up() {
    const auto layers = [](int first, int last) {
      return kiln::Workload{
          .modules = {"gemm"},
          .settings = {"M=300", fmt::format("N={}", fmt::join(multiples(first, last), ","))}};
    };
    const kiln::Device device{device_.facts().id};
    const kiln::Runtime in_turn({.cache_dir = empty_cache()}), together({.cache_dir = empty_cache()});
    const Stopwatch first;
    for (int layer = 1; layer <= 50; ++layer) kiln::warm_up(in_turn, layers(layer, layer), device);
    const double one_by_one = first.seconds();
    const Stopwatch second;
    kiln::warm_up(together, layers(1, 50), device);
    fmt::print("{} kernels on {} cores: one by one {:.1f} s, together {:.1f} s, {:.1f} times as fast\n",
               together.stats().compiles, cores(), one_by_one, second.seconds(),
               one_by_one / second.seconds());
  }

  // The layers are Llama 3.1 8B's. A second run finds every kernel in the cache, and so shows all but the
  // compiles.
  void range() {
    const std::string trace = folder_.path() / "layers.jsonl";
    std::string lines;
    for (const auto& [n, k] : Assignments{
             {"6144", "4096"}, {"4096", "4096"}, {"28672", "4096"}, {"4096", "14336"}, {"128256", "4096"}})
      lines += trace_line({"gemm", {}, {{"T", "bf16"}, {"M", "1"}, {"N", n}, {"K", k}}}) + '\n';
    write_file_atomically(trace, lines);
    const kiln::Runtime runtime({.cache_dir = empty_cache()});
    for (const char* run : {"with its compiles", "again"}) {
      const Stopwatch stopwatch;
      precompile(runtime, {.traces = {trace}, .settings = {"M=1..8192"}}, {"sm_90a"}, folder_.path() / run);
      fmt::print("M=1..8192 for five layers, {}: {:.2f} s\n", run, stopwatch.seconds());
    }
  }

 private:
  static std::vector<int> multiples(int first, int last) {
    std::vector<int> sizes;
    for (int i = first; i <= last; ++i) sizes.push_back(2048 + (128 * i));
    return sizes;
  }

  std::string empty_cache() { return folder_.path() / std::to_string(caches_++); }

  std::uint64_t seed_;
  Device& device_ = device_named("");
  TemporaryFolder folder_{fs::temp_directory_path(), "kiln-serving-"};
  int caches_ = 0;
};

}  // namespace
}  // namespace kiln::core

int main(int argc, char** argv) try {
  using namespace kiln::core;
  const std::map<std::string, void (Bench::*)()> parts{{"stalls", &Bench::stalls},
                                                       {"stand-ins", &Bench::stand_ins},
                                                       {"warm-up", &Bench::warm_up},
                                                       {"range", &Bench::range}};
  const auto seed = argc > 1 ? parse_number<std::uint64_t>(argv[1]) : std::nullopt;
  const std::vector<std::string> wanted(argv + std::min(argc, 2), argv + argc);
  if (!seed || !std::ranges::all_of(wanted, [&](const std::string& name) { return parts.contains(name); }))
    fail(KILN_INVALID_ARGUMENT, "usage: kiln-serving SEED [stalls] [stand-ins] [warm-up] [range]");
  Bench bench(*seed);
  fmt::print("{}\n", device_named("").facts().model);
  for (const auto& [name, run] : parts) {
    if (wanted.empty() || std::ranges::count(wanted, name) > 0) (bench.*run)();
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "kiln-serving: %s\n", error.what());
  return 1;
}
