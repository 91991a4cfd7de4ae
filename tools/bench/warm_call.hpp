// What the overhead benchmarks share: two kernels, each as Kiln calls it and as a bare launch takes it.
#pragma once

#include <kiln/ops/sample.hpp>

#include "cache/disk_cache.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "runtime/measure/averages.hpp"

namespace kiln::bench {

using core::median;

constexpr std::int64_t kVocabulary = 128256;

constexpr const char* kAddConfig = R"json({
  "schema": 1, "name": "add", "specialize": ["amount"],
  "args": [{"name": "x", "inout": "f32[N]"}, {"name": "amount", "scalar": "i32"}],
  "variants": [{"name": "portable", "source": "add.cu", "entry": "add", "pass": ["x", "N"],
                "launch": {"grid": ["cdiv(N, 128)"], "block": [128]}}]})json";
constexpr const char* kAddSource = R"(extern "C" __global__ void add(float* x, long long n) {
  if (const long long i = blockIdx.x * 128ll + threadIdx.x; i < n) x[i] += amount;
})";

template <class Action>
double seconds_for(const Action& action) {
  const core::Stopwatch stopwatch;
  action();
  return stopwatch.seconds();
}

inline Op open_add(Runtime& runtime) {
  runtime.add_module(kAddConfig, {{"add.cu", kAddSource}});
  return runtime.op("add");
}

[[gnu::always_inline]] inline void call_sample(const Runtime& runtime, const Tensor& logits,
                                               const Tensor& tokens, Stream stream) {
  sample(runtime, logits, tokens, {.temperature = 0.8F, .top_k = 50, .top_p = 0.9F, .seed = 1}, stream);
}

inline BoundCall bound_sample(const Runtime& runtime, const Tensor& logits, const Tensor& tokens) {
  return runtime.op("sample").bind({logits, tokens, {}, 0.8F, 50, 0.9F, {}, 1});
}

// That call's one kernel parameter, laid out beforehand.
class SampleParameters {
 public:
  SampleParameters(const Tensor& logits, const Tensor& tokens) {
    const std::array<Arg, 8> args{logits, tokens, {}, 0.8F, 50, 0.9F, {}, 1};
    const std::vector<kiln_arg> plain(args.begin(), args.end());
    core::bind_call(core::Runtime(RuntimeOptions().view()).open("sample", {}).module(), plain, frame_);
  }

  void** data() { return &call_; }

 private:
  core::Frame frame_{};
  void* call_ = &frame_[core::kFixedSlots];
};

constexpr std::string_view kSampleMark = R"("module":"sample")";
inline std::string add_mark(int amount) { return fmt::format("amount = {};", amount); }

// The binary of the one entry whose metadata holds that text.
inline std::string binary_marked(const core::fs::path& cache, std::string_view mark) {
  for (const core::CacheFile& file : core::DiskCache(cache).list()) {
    const std::optional<core::Entry> entry = core::DiskCache::read(file.path);
    if (entry && entry->metadata.find(mark) != std::string::npos) return entry->binary;
  }
  throw std::runtime_error("a kernel is missing from the cache");
}

// Short bursts, which the driver's queue takes without blocking, alternate in both orders.
template <class Bench, class Bare, class Kiln>
void report_warm_call(const char* name, const Bench& bench, const Bare& bare, const Kiln& with_kiln) {
  constexpr int kBurst = 100;
  const auto per_call = [&](const auto& call) {
    bench.wait();
    call();
    return 1e9 / kBurst * seconds_for([&] {
             for (int i = 0; i < kBurst; ++i) call();
           });
  };
  std::vector<double> bare_times;
  std::vector<double> excess;
  for (int round = 0; round < 500; ++round) {
    const double first = per_call(bare);
    const double kiln_times = per_call(with_kiln) + per_call(with_kiln);
    bare_times.push_back((first + per_call(bare)) / 2);
    excess.push_back((kiln_times / 2) - bare_times.back());
  }
  fmt::print("warm call, {:<22} bare {:7.0f} ns   Kiln {:+5.0f} ns\n", name, median(bare_times),
             median(excess));
}

}  // namespace kiln::bench
