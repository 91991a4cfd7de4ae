// kiln-compare-builds MODE OLD NEW [SEED [MODULE]...]: one libkiln.so against another, on the same calls,
// taking turns in one process.
//
//     host      a warm call's time on the host; it is meant for the stand-in driver
//     kernels   each operator's time on the GPU, at random sizes
//     spaced    the same, with an empty kernel after each call, so that no launch overlaps the one before
//     cold      each kernel's first call; it is meant for an empty cache
//
// With - for a seed, the calls are read from standard input, one a line: `gemm M=16 N=4096 K=4096`.
#include <dlfcn.h>

#include <cmath>
#include <iostream>
#include <random>

#include "runtime/base/error.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/device/capture.hpp"
#include "runtime/device/cuda/context.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "runtime/measure/averages.hpp"
#include "runtime/measure/timing.hpp"
#include "tools/bench/spacer.hpp"

namespace {

using namespace kiln::core;

class Build {
 public:
  explicit Build(const char* path) : library_(::dlopen(path, RTLD_NOW | RTLD_LOCAL)) {
    if (library_ == nullptr) throw std::runtime_error(::dlerror());
    check(function<kiln_runtime_create>("kiln_runtime_create")(nullptr, &runtime_));
  }

  // It leaves out the last arguments that have their defaults, as the C++ functions do. An older build may
  // lack them. The name is a module's, or MODULE:VARIANT.
  auto caller(const std::string& name, Operator::Args example, Device& device) const {
    std::size_t count = example.size();
    while (example[count - 1].kind == KILN_ARG_DEFAULT) --count;
    kiln_op* op = nullptr;
    const std::vector<std::string> parts = split(name, ':');
    const kiln_op_options choice{sizeof(choice), parts.size() > 1 ? parts[1].c_str() : nullptr, nullptr, 0};
    check(function<kiln_op_open>("kiln_op_open")(runtime_, parts[0].c_str(), &choice, &op));
    kiln_call_info info{sizeof(info), nullptr, 0};
    check(function<kiln_op_query>("kiln_op_query")(op, example.data(), count, &info));
    return [this, op, count, call = function<kiln_op_call>("kiln_op_call"), bytes = info.workspace_bytes,
            workspace = allocate_on(device, info.workspace_bytes)](Operator::Args args, Stream stream) {
      const kiln_call_options options{sizeof(options), stream, workspace.get(), bytes};
      check(call(op, args.data(), count, &options));
    };
  }

 private:
  template <auto Function>
  decltype(Function) function(const char* name) const {
    return reinterpret_cast<decltype(Function)>(::dlsym(library_, name));
  }

  void check(kiln_status status) const {
    if (status != KILN_OK) throw std::runtime_error(function<kiln_last_error>("kiln_last_error")());
  }

  void* library_;
  kiln_runtime* runtime_ = nullptr;
};

// The medians of both, and of the second's ratio to the first. The order alternates.
template <class Measure>
std::array<double, 3> take_turns(int rounds, const Measure& measure) {
  std::array<std::vector<double>, 3> samples;
  for (int round = 0; round < rounds; ++round) {
    for (const int side : {round % 2, 1 - (round % 2)}) samples[side].push_back(measure(side));
    samples[2].push_back(samples[1].back() / samples[0].back());
  }
  return {median(samples[0]), median(samples[1]), median(samples[2])};
}

class Comparison {
 public:
  Comparison(const char* older, const char* newer) : builds_{Build(older), Build(newer)} {}

  void on_host() {
    const cuda::Driver& driver = cuda::Driver::get();
    const cuda::ContextScope scope(driver, cuda::Gpu(driver, 0).primary());
    Stream stream = nullptr;
    driver.check(driver.create_stream(&stream, kStreamNonBlocking), "create a stream");
    for (const char* seed : {" seed=1", ""})
      on_host("sample", std::string("B=3 V=32000 temperature=0.8 top_k=50 top_p=0.9") + seed, stream);
    for (const char* type : {"bf16", "f16", "f8_e4m3", "f32", "f8_e4m3fnuz", "i8"}) {
      for (const int rows : {5, 1500})
        on_host("gemm", fmt::format("T={} M={} N=2048 K=256", type, rows), stream);
    }
  }

  void on_gpu(std::string_view mode, const std::string& seed, const std::vector<std::string>& only) {
    const bool is_spaced = mode == "spaced";
    const Spacer spacer(runtime_, device_);
    std::map<std::string, std::vector<double>> ratios;
    for (const auto& [name, settings] : seed == "-" ? listed_calls() : random_calls(std::stoul(seed))) {
      if (!only.empty() && std::ranges::count(only, name) == 0) continue;
      const std::string module = name.substr(0, name.find(':'));
      const PackedCall call = packed(module, settings);
      RandomInputs inputs(device_);
      const Rotation rotation(call, device_, inputs);
      const auto timer = [&](const Build& build) {
        return rotation.timer_for([&, run = build.caller(name, rotation.copies().front().args(), device_)](
                                      Operator::Args args, Stream stream) {
          run(args, stream);
          if (is_spaced) spacer.launch(stream);
        });
      };
      const auto first_call = [&](int side) {
        const auto run = builds_[side].caller(name, rotation.copies().front().args(), device_);
        const Stopwatch stopwatch;
        run(rotation.copies().front().args(), nullptr);
        device_.synchronize(nullptr);
        return stopwatch.seconds();
      };
      const auto warm_calls = [&] {
        const std::array timers{timer(builds_[0]), timer(builds_[1])};
        return take_turns(40, [&](int side) { return timers[side].seconds(); });
      };
      const auto [older, newer, ratio] = mode == "cold" ? take_turns(1, first_call) : warm_calls();
      if (mode == "cold" && std::min(older, newer) < 0.05) continue;  // an earlier call had the same kernel
      fmt::print("{:<24} {:9.2f} us {:9.2f} us  {:.3f}  {}\n", name, 1e6 * older, 1e6 * newer, ratio,
                 settings);
      std::fflush(stdout);
      ratios[name].push_back(ratio);
    }
    for (const auto& [module, all] : ratios)
      fmt::print("{:<24} geometric mean {:.3f}, most {:.3f}\n", module, geometric_mean(all),
                 std::ranges::max(all));
  }

 private:
  PackedCall packed(const std::string& module, const std::string& settings) {
    Assignments assignments;
    for (const std::string& pair : split(settings, ' '))
      assignments.emplace_back(split(pair, '=').at(0), split(pair, '=').at(1));
    return {runtime_.open(module).module(), assignments};
  }

  void on_host(const std::string& module, const std::string& settings, Stream stream) {
    constexpr int kBurst = 200;
    const PackedCall call =
        packed(module, settings + (module == "sample" ? " valid=false logprobs=false" : ""));
    OwnedCall owned(call.problem);
    for (const auto& [position, layout] : call.layouts) owned.add_tensor(position, layout, device_);
    std::vector args(owned.args().begin(), owned.args().end());
    // Tools give a seed to a call that has none.
    if (const auto& seed = call.module.fresh_seed; seed && settings.find("seed") == std::string::npos)
      args[seed->position] = {};
    const std::array callers{builds_[0].caller(module, args, device_),
                             builds_[1].caller(module, args, device_)};
    const auto [older, newer, ratio] = take_turns(2000, [&](int side) {
      device_.synchronize(stream);
      callers[side](args, stream);
      const Stopwatch stopwatch;
      for (int i = 0; i < kBurst; ++i) callers[side](args, stream);
      return stopwatch.seconds() / kBurst;
    });
    fmt::print("{:<8} {:6.0f} ns {:6.0f} ns  {:.2f}  {}\n", module, 1e9 * older, 1e9 * newer, ratio,
               settings);
  }

  // Even on a logarithmic scale.
  std::int64_t size(double least, double most, std::int64_t multiple = 1) {
    const double drawn = std::exp(std::uniform_real_distribution(std::log(least), std::log(most))(random_));
    return std::llround(drawn / static_cast<double>(multiple)) * multiple;
  }

  static std::vector<std::pair<std::string, std::string>> listed_calls() {
    std::vector<std::pair<std::string, std::string>> calls;
    for (std::string name, settings; std::getline(std::cin >> name >> std::ws, settings);)
      calls.emplace_back(name, settings);
    return calls;
  }

  // Each operator has a third of its calls in each range of sizes.
  std::vector<std::pair<std::string, std::string>> random_calls(std::uint64_t seed) {
    random_.seed(seed);
    std::vector<std::pair<std::string, std::string>> calls;
    for (int round = 0; round < 6; ++round) {
      const double least = std::pow(7, round % 3);
      const auto rows = [&](double scale = 1) { return size(least * scale, 7 * least * scale); };
      const auto add = [&]<class... Values>(const char* module, const char* settings, Values... values) {
        calls.emplace_back(module, fmt::format(fmt::runtime(settings), values...));
      };
      const bool is_other = round >= 3;
      const char* type = is_other ? "bf16" : "f32";
      const auto vocabulary = [&] { return size(30000, 160000, 8); };
      for (const char* module : {"sample", "sample_probs", "renorm_probs"})
        add(module, "T={} B={} V={} top_k={} top_p=0.9", type, rows(), vocabulary(), is_other ? 0 : 50);
      add("sample", "T={} B={} V={} top_k=50 counts=true bitmask=true presence_penalty=0.5", type, rows(),
          vocabulary());
      for (const char* module : {"sample_greedy", "sample_with_noise", "softmax", "exponential"})
        add(module, "T={} B={} V={}", type, rows(), vocabulary());
      add("mask_logits", "T={} B={} V={} top_k=50", type, rows(), vocabulary());
      add("sample_chain", "T={} B={} STEPS=3 V={}", type, rows(), vocabulary());
      add("topk", "T={} B={} N={} k={}", type, rows(), size(2000, 160000), size(8, 2000));
      const std::int64_t tokens = size(least * least, 49 * least * least) % 30000 + 1;
      add("rmsnorm", "M={} N={} weight=true residual={} scales=false", tokens, size(1000, 8192, 8), is_other);
      add("quantize", "M={} K={} group={}", tokens, size(1000, 8192, 8), is_other ? "block" : "row");
      add("moe_route", "T={} E=256 k=8 score=sigmoid bias=true groups=8 groups_kept=4 L={}", tokens, type);
      add("moe_sort", "T={} K=8 experts={} weights=true", tokens, size(32, 300));
      add("gemm", "M={} N={} K={} bias={}", rows(12), size(1000, 8192, 8), size(1000, 8192, 8), is_other);
      const auto side = [&] { return size(1000, 8192, 16); };
      add("gemm", "T=f8_e4m3 M={} N={} K={} {}", rows(12), side(), side(),
          is_other ? "a_block_scales=true w_block_scales=true" : "a_scale=tensor w_scale=tensor");
      add("gemm", "{} M={} N={} K={}", is_other ? "T=i8" : "T=f32", rows(6), side(), side());
      if (!is_other) add("gemm", "B=16 M={} N={} K={}", rows(3), size(1000, 2000, 8), side());
      const std::int64_t channels = size(8, 300), stride = round == 2 ? 2 : 1;
      const std::string grid = fmt::format(
          "T={} B=1 C={} kernel_size=9 nlat_in={} nlon_in={} nlat_out=180 nlon_out=360 entries=400000", type,
          channels, 180 * stride, 360 * stride);
      add("disco_contract", "{} G=203 S={}", grid, size(1000, 4000));
      add("disco_contract_adjoint", "{} G={} S={}", grid, round == 2 ? 90 : 23, size(2000, 7000));
      add("disco_mix", "T={} B=1 G=1 P=420 S=90 K=9 I=810 O=420 N={}", type, 8 * rows(100));
      add("disco_weight_gradient", "T={} B=1 G=1 P=420 S=90 K=9 N={}", type, 8 * rows(100));
      const std::int64_t sequences = rows() + 8;
      for (const char* module : {"hstu_attention", "hstu_attention_backward"})
        add(module, "H=4 Dqk=128 Dv=128 B={} L={} max_seq_len=1000 alpha=0.1 num_targets=true{}", sequences,
            sequences * size(200, 700),
            is_other ? "" : " timestamps=true ts_weights=true pos_weights=true num_buckets=2048 P=1000");
      if (is_other) continue;
      add("gemm:mma", "M={} N={} K={}", rows(12), side(), side());
      for (const char* name : {"hstu_attention:mma", "hstu_attention_backward:mma", "hstu_attention:portable",
                               "hstu_attention_backward:portable"})
        add(name,
            "H=4 Dqk=128 Dv=128 B={} L={} max_seq_len=1000 alpha=0.1 timestamps=true ts_weights=true "
            "pos_weights=true num_buckets=2048 P=1000",
            sequences, sequences * size(200, 700));
      add("disco_mix", "B=1 G=1 P=120 S=24 K=9 I=216 O=120 N={} bias=true", 8 * rows(300));
      add("disco_weight_gradient", "B=1 G=1 P=120 S=24 K=9 N={}", 8 * rows(300));
    }
    return calls;
  }

  std::array<Build, 2> builds_;
  Runtime runtime_{kiln_runtime_options{}};
  Device& device_ = device_named("cuda");
  std::mt19937 random_;
};

}  // namespace

int main(int count, char** words) try {
  const std::string_view mode = count >= 4 ? words[1] : "";
  if (mode != "host" && mode != "kernels" && mode != "spaced" && mode != "cold")
    throw std::runtime_error("usage: host OLD NEW, or kernels|spaced|cold OLD NEW [SEED [MODULE]...]");
  Comparison comparison(words[2], words[3]);
  if (mode == "host") {
    comparison.on_host();
  } else {
    comparison.on_gpu(mode, count > 4 ? words[4] : "1", {words + std::min(count, 5), words + count});
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "kiln-compare-builds: %s\n", error.what());
  return 1;
}
