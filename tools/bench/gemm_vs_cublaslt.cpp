// kiln-gemm-vs-cublaslt SHAPES.csv [NAME=VALUE]...
//
// Times gemm, as dispatched and untuned, against the best of cuBLASLt's first eight algorithms. Prints CSV.
#include <cmath>

#include "runtime/base/csv.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "runtime/measure/averages.hpp"
#include "runtime/measure/timing.hpp"
#include "runtime/tune/shapes.hpp"
#include "runtime/tune/space.hpp"
#include "tools/common/parallel.hpp"
#include "tools/common/words.hpp"

namespace kiln::core {
namespace {

constexpr int kAlgorithms = 8;
constexpr int kRounds = 7;

// cuBLASLt wants a's block scales with M innermost. They are random, so the same memory serves.
Timer vendors_timer(Operator& op, const Rotation& rotation, Device& device) {
  const std::size_t position = op.module().position_of("a_block_scales");
  const auto with_args = [&rotation, position](std::size_t copy, const auto& use) {
    const Operator::Args given = rotation.copies()[copy].args();
    std::vector args(given.begin(), given.end());
    if (args[position].kind != KILN_ARG_TENSOR) return use(args);
    kiln_tensor scales = *args[position].value.tensor;
    const std::array<std::int64_t, 3> strides{0, 1, scales.shape[1]};
    scales.strides = strides.data();
    args[position].value.tensor = &scales;
    return use(args);
  };
  const Workspace workspace = with_args(0, [&](Operator::Args args) { return Workspace(op, args, device); });
  return {device, rotation.copies().size(), [&op, with_args, workspace](std::size_t copy, Stream stream) {
            with_args(copy, [&](Operator::Args args) { op.call(args, workspace.options(stream)); });
          }};
}

class Contest {
 public:
  const Module& module() const { return module_; }

  void compile(const std::vector<Shape>& shapes) {
    for_each_in_parallel(2 * shapes.size(), cores(), [&](std::size_t i) {
      const Assignments words = shapes[i / 2].calls().front();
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
    const std::array timers{rotation.timer_for(dispatched_), rotation.timer_for(untuned(call)),
                            best_of_vendors(padded ? *padded : rotation)};
    std::array<std::vector<double>, 3> times;
    for (int turn = 0; turn < 3 * kRounds; ++turn) {
      const int side = (turn + (turn / 3)) % 3;
      times[side].push_back(1e6 * timers[side].seconds());
    }
    const auto [tuned, plain, vendors] = std::array{median(times[0]), median(times[1]), median(times[2])};
    ratios_[0].push_back(vendors / tuned), ratios_[1].push_back(vendors / plain);
    fmt::print("{},{},{},{:.2f},{:.2f},{:.2f},{:.3f},{:.3f},{:.0f},{}\n", m, *assigned(words, "N"),
               *assigned(words, "K"), tuned, plain, vendors, vendors / tuned, vendors / plain,
               call.flops / tuned / 1e6,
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

  Timer best_of_vendors(const Rotation& rotation) {
    std::multimap<double, Timer> timers;
    for (int rank = 0; rank < kAlgorithms; ++rank) {
      Timer timer = vendors_timer(runtime_.open("gemm", {"cublaslt", {{"RANK", rank}}}), rotation, device_);
      const double seconds = std::min(timer.seconds(), timer.seconds());
      timers.emplace(seconds, std::move(timer));
    }
    return std::move(timers.begin()->second);
  }

  Runtime runtime_{kiln_runtime_options{}};
  Operator& dispatched_ = runtime_.open("gemm");
  const Module& module_ = dispatched_.module();
  Device& device_ = device_named("cuda:0");
  Destination here_ = Destination::of(device_.facts());
  RandomInputs inputs_{device_};
  std::array<std::vector<double>, 2> ratios_;
};

void report(std::span<char*> words) {
  if (words.empty()) throw std::runtime_error("usage: kiln-gemm-vs-cublaslt SHAPES.csv [NAME=VALUE]...");
  Assignments settings;
  for (const char* word : words.subspan(1)) settings.push_back(split_pair("a setting", word));
  Contest contest;
  ShapeList list(contest.module(), settings);
  list.add_csv(CsvReader::read_bytes(words[0]), words[0]);
  contest.compile(list.shapes());
  fmt::print("M,N,K,tuned_us,untuned_us,cublaslt_us,tuned_speedup,untuned_speedup,tflops,choice\n");
  for (const Shape& shape : list.shapes()) contest.run(shape.calls().front());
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
