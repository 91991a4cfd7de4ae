// kiln-gemm-vs-cublaslt [spaced] SHAPES [NAME=VALUE]...
//
// Times gemm against the best of cuBLASLt's first eight algorithms, and prints CSV. KILN_TUNED's rows apply.
// SHAPES is a CSV file, a seed from which 160 are drawn, or SEED:COUNT. If `spaced`, an empty kernel follows
// each call on both sides.
#include "runtime/base/parallel.hpp"
#include "runtime/measure/probes.hpp"
#include "tools/bench/gemm_shapes.hpp"
#include "tools/bench/spacer.hpp"

namespace kiln::core {
namespace {

constexpr int kAlgorithms = 8;
constexpr int kRounds = 7;

// cuBLASLt wants a's block scales with M innermost. They are random, so the same memory serves.
template <class Use>
auto as_vendor_wants(const Module& module, Operator::Args given, const Use& use) {
  std::vector args(given.begin(), given.end());
  kiln_arg& block_scales = args[module.position_of("a_block_scales")];
  if (block_scales.kind != KILN_ARG_TENSOR) return use(args);
  kiln_tensor scales = *block_scales.value.tensor;
  const std::array<std::int64_t, 3> strides{0, 1, scales.shape[1]};
  scales.strides = strides.data();
  block_scales.value.tensor = &scales;
  return use(args);
}

class Contest {
 public:
  explicit Contest(bool is_spaced) : is_spaced_(is_spaced) {}

  const Module& module() const { return module_; }

  void compile(const std::vector<Assignments>& calls) {
    for_each_in_parallel(calls.size(), cores(), [&](std::size_t i) {
      runtime_.store().precompile(gemm_.request(PlaceholderCall(module_, calls[i]).args(), here_));
    });
  }

  void run(const Assignments& words) {
    const PackedCall call(module_, words);
    const Rotation rotation(call, device_, inputs_);
    // With block scales it takes only multiples of four rows, so it is given the next.
    const std::int64_t m = std::stoll(*assigned(words, "M"));
    std::optional<Rotation> padded;
    if (*assigned(words, "a_block_scales") == "true" && m % 4 != 0)
      padded.emplace(PackedCall(module_, overridden(words, {{"M", std::to_string((m + 3) / 4 * 4)}})),
                     device_, inputs_);
    const std::array timers{timer_for(gemm_, rotation), best_of_vendors(padded ? *padded : rotation)};
    const std::vector<double> times = microseconds_in_turns(timers, kRounds);
    const double ours = times[0], vendors = times[1];
    const std::size_t w = module_.position_of("w");
    const double reading = probes_.read_seconds(rotation, w, call.layouts.at(w).bytes());
    ratios_.push_back(vendors / ours);
    fmt::print("{},{},{},{:.2f},{:.2f},{:.3f},{:.0f},{:.2f},{}\n", m, *assigned(words, "N"),
               *assigned(words, "K"), ours, vendors, vendors / ours, call.flops / ours / 1e6, 1e6 * reading,
               choice_of(gemm_.choose(rotation.copies().front().args(), here_).plan).describe());
    std::fflush(stdout);
  }

  void summarise() const {
    if (ratios_.empty()) return;
    fmt::print("# {}: geometric mean {:.3f}, least {:.3f}, of {} shapes\n", device_.facts().model,
               geometric_mean(ratios_), std::ranges::min(ratios_), ratios_.size());
  }

 private:
  Timer timer_for(Operator& op, const Rotation& rotation, bool is_vendors = false) {
    const auto with_args = [&op, is_vendors](Operator::Args args, const auto& use) {
      return is_vendors ? as_vendor_wants(op.module(), args, use) : use(args);
    };
    const Workspace workspace = with_args(rotation.copies().front().args(),
                                          [&](Operator::Args args) { return Workspace(op, args, device_); });
    return rotation.timer_for([this, &op, with_args, workspace](Operator::Args given, Stream stream) {
      with_args(given, [&](Operator::Args args) { op.call(args, workspace.options(stream)); });
      if (is_spaced_) spacer_.launch(stream);
    });
  }

  Timer best_of_vendors(const Rotation& rotation) {
    std::multimap<double, Timer> timers;
    for (int rank = 0; rank < kAlgorithms; ++rank) {
      Timer timer = timer_for(runtime_.open("gemm", {"cublaslt", {{"RANK", rank}}}), rotation, true);
      const double seconds = std::min(timer.seconds(), timer.seconds());
      timers.emplace(seconds, std::move(timer));
    }
    return std::move(timers.begin()->second);
  }

  bool is_spaced_;
  Runtime runtime_{kiln_runtime_options{}};
  Operator& gemm_ = runtime_.open("gemm");
  const Module& module_ = gemm_.module();
  Device& device_ = device_named("cuda:0");
  Destination here_ = Destination::of(device_.facts());
  RandomInputs inputs_{device_};
  Spacer spacer_{runtime_, device_};
  Probes probes_{runtime_, device_};
  std::vector<double> ratios_;
};

void report(std::span<char*> words) {
  const bool is_spaced = !words.empty() && words[0] == std::string_view("spaced");
  words = words.subspan(is_spaced ? 1 : 0);
  if (words.empty())
    throw std::runtime_error("usage: kiln-gemm-vs-cublaslt [spaced] SHAPES.csv|SEED[:COUNT] [NAME=VALUE]...");
  Contest contest(is_spaced);
  std::vector<Assignments> calls = gemm_calls(contest.module(), words[0], words.subspan(1));
  // cuBLASLt takes block scales only where a row has a multiple of four.
  std::erase_if(calls, [](const Assignments& call) {
    return *assigned(call, "w_block_scales") == "true" && std::stoll(*assigned(call, "K")) % 512 != 0;
  });
  contest.compile(calls);
  fmt::print("M,N,K,kiln_us,cublaslt_us,speedup,tflops,reading_w_us,choice\n");
  for (const Assignments& call : calls) contest.run(call);
  contest.summarise();
}

}  // namespace
}  // namespace kiln::core

int main(int argc, char** argv) try {
  kiln::core::report({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "kiln-gemm-vs-cublaslt: %s\n", error.what());
  return 1;
}
