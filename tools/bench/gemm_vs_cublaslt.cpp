// kiln-gemm-vs-cublaslt [spaced] SHAPES [NAME=VALUE]...
//
// Times gemm, as dispatched and untuned, against the best of cuBLASLt's first eight algorithms. Prints CSV.
// SHAPES is a CSV file, a seed from which 160 are drawn, or SEED:COUNT. If `spaced`, an empty kernel follows
// each call on both sides.
#include "runtime/measure/probes.hpp"
#include "runtime/tune/space.hpp"
#include "tools/bench/gemm_shapes.hpp"
#include "tools/bench/spacer.hpp"
#include "tools/common/parallel.hpp"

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
    for_each_in_parallel(2 * calls.size(), cores(), [&](std::size_t i) {
      const Assignments& words = calls[i / 2];
      Operator& op = i % 2 == 0 ? dispatched_ : untuned(PackedCall(module_, words));
      runtime_.store().precompile(op.request(PlaceholderCall(module_, words).args(), here_));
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
    const std::array timers{timer_for(dispatched_, rotation), timer_for(untuned(call), rotation),
                            best_of_vendors(padded ? *padded : rotation)};
    const std::vector<double> times = microseconds_in_turns(timers, kRounds);
    const double tuned = times[0], plain = times[1], vendors = times[2];
    const std::size_t w = module_.position_of("w");
    const double reading = probes_.read_seconds(rotation, w, call.layouts.at(w).bytes());
    ratios_[0].push_back(vendors / tuned), ratios_[1].push_back(vendors / plain);
    fmt::print("{},{},{},{:.2f},{:.2f},{:.2f},{:.3f},{:.3f},{:.0f},{:.2f},{}\n", m, *assigned(words, "N"),
               *assigned(words, "K"), tuned, plain, vendors, vendors / tuned, vendors / plain,
               call.flops / tuned / 1e6, 1e6 * reading,
               choice_of(dispatched_.choose(rotation.copies().front().args(), here_).plan).describe());
    std::fflush(stdout);
  }

  void summarise() const {
    for (std::size_t side = 0; side < 2 && !ratios_[side].empty(); ++side) {
      fmt::print("# {} on {}: geometric mean {:.3f}, least {:.3f}, of {} shapes\n",
                 side == 0 ? "tuned" : "untuned", device_.facts().model, geometric_mean(ratios_[side]),
                 std::ranges::min(ratios_[side]), ratios_[side].size());
    }
  }

 private:
  Operator& untuned(const PackedCall& call) {
    return runtime_.open("gemm", default_choice(module_, here_, call.frame));
  }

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
  Operator& dispatched_ = runtime_.open("gemm");
  const Module& module_ = dispatched_.module();
  Device& device_ = device_named("cuda:0");
  Destination here_ = Destination::of(device_.facts());
  RandomInputs inputs_{device_};
  Spacer spacer_{runtime_, device_};
  Probes probes_{runtime_, device_};
  std::array<std::vector<double>, 2> ratios_;
};

void report(std::span<char*> words) {
  const bool is_spaced = !words.empty() && words[0] == std::string_view("spaced");
  words = words.subspan(is_spaced ? 1 : 0);
  if (words.empty())
    throw std::runtime_error("usage: kiln-gemm-vs-cublaslt [spaced] SHAPES.csv|SEED[:COUNT] [NAME=VALUE]...");
  Contest contest(is_spaced);
  const std::vector<Assignments> calls = gemm_calls(contest.module(), words[0], words.subspan(1));
  contest.compile(calls);
  fmt::print(
      "M,N,K,tuned_us,untuned_us,cublaslt_us,tuned_speedup,untuned_speedup,tflops,reading_w_us,choice\n");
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
