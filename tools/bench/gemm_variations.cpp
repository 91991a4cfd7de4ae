// kiln-gemm-variations MODE SHAPES [NAME=VALUE]...: untuned gemm against itself. It prints CSV.
//
//     fusions      the time with each fusion, as a multiple of the plain product's
//     candidates   the cost and the time of Hopper's likeliest kernels, to which the cost's constants are
//     fitted
//
// SHAPES are as for kiln-gemm-vs-cublaslt. For `fusions`, put examples/capped_logits in KILN_MODULE_PATH.
#include "runtime/base/parallel.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "runtime/tune/space.hpp"
#include "tools/bench/gemm_shapes.hpp"

namespace kiln::core {
namespace {

struct Fusion {
  const char* name;
  const char* module;
  Assignments settings;
};

class Variations {
 public:
  const Module& gemm() const { return gemm_; }

  void time_fusions(const std::vector<Assignments>& calls) {
    const std::vector<Fusion> fusions{
        {"plain", "gemm", {}},
        {"halves", "gemm", {{"gate", "halves"}, {"activation", "silu"}}},
        {"interleaved", "gemm", {{"gate", "interleaved"}, {"activation", "silu"}, {"limit", "7"}}},
        {"residual", "gemm", {{"residual", "true"}}},
        {"hook", "capped_logits", {}},
        {"constant_w", "gemm", {{"constant_w", "true"}}},
        {"norm_weight", "gemm", {{"norm_weight", "true"}}}};
    std::vector<std::pair<Operator*, Assignments>> runs;
    for (const Assignments& words : calls) {
      for (const auto& [name, module, settings] : fusions) {
        const PackedCall call(runtime_.open(module).module(), overridden(words, settings));
        runs.emplace_back(&runtime_.open(module, default_choice(call.module, here_, call.frame)),
                          overridden(words, settings));
      }
    }
    compile(runs);
    std::vector<std::vector<double>> ratios(fusions.size());
    fmt::print("M,N,K,fusion,us,ratio\n");
    for (std::size_t first = 0; first < runs.size(); first += fusions.size()) {
      std::deque<Rotation> rotations;
      std::vector<Timer> timers;
      for (const auto& [op, words] : std::span(runs).subspan(first, fusions.size()))
        timers.push_back(
            rotations.emplace_back(PackedCall(op->module(), words), device_, inputs_).timer_for(*op));
      const std::vector<double> times = microseconds_in_turns(timers, 7);
      for (std::size_t i = 0; i < fusions.size(); ++i) {
        ratios[i].push_back(times[i] / times[0]);
        fmt::print("{},{},{:.2f},{:.3f}\n", sizes_in(runs[first].second), fusions[i].name, times[i],
                   ratios[i].back());
      }
    }
    for (std::size_t i = 1; i < fusions.size(); ++i)
      fmt::print("# {}: geometric mean {:.3f}, most {:.3f}\n", fusions[i].name, geometric_mean(ratios[i]),
                 std::ranges::max(ratios[i]));
  }

  void time_candidates(const std::vector<Assignments>& calls) {
    fmt::print("M,N,K,choice,cost,us\n");
    for (const Assignments& words : calls) {
      const PackedCall call(gemm_, words);
      const auto candidates = likeliest(call);
      std::vector<std::pair<Operator*, Assignments>> runs;
      runs.reserve(candidates.size());
      for (const auto& [cost, choice] : candidates) runs.emplace_back(&runtime_.open("gemm", choice), words);
      compile(runs);
      const Rotation rotation(call, device_, inputs_);
      std::vector<Timer> timers;
      timers.reserve(runs.size());
      for (const auto& run : runs) timers.push_back(rotation.timer_for(*run.first));
      const std::vector<double> times = microseconds_in_turns(timers, 3);
      for (std::size_t i = 0; i < times.size(); ++i)
        fmt::print("{},{},{},{:.2f}\n", sizes_in(words), candidates[i].second.describe(), candidates[i].first,
                   times[i]);
      std::fflush(stdout);
    }
  }

 private:
  static std::string sizes_in(const Assignments& words) {
    return fmt::format("{},{},{}", *assigned(words, "M"), *assigned(words, "N"), *assigned(words, "K"));
  }

  void compile(const std::vector<std::pair<Operator*, Assignments>>& runs) {
    for_each_in_parallel(runs.size(), cores(), [&](std::size_t i) {
      const auto& [op, words] = runs[i];
      runtime_.store().precompile(op->request(PlaceholderCall(op->module(), words).args(), here_));
    });
  }

  // Of each variant: the cheapest few, and then ever fewer of the dearer ones, so that a fit also meets
  // kernels which the cost overrates.
  std::vector<std::pair<std::int64_t, Overrides>> likeliest(const PackedCall& call) const {
    std::vector<std::pair<std::int64_t, Overrides>> chosen;
    for (const char* name : {"persistent", "split"}) {
      std::vector<std::pair<std::int64_t, Overrides>> legal;
      for (const Overrides& choice : choices_of(gemm_.variant_named(name))) {
        if (choice.params.at("GROUP_M") * choice.params.at("GROUP_N") <= 2 &&
            why_not(gemm_, choice, here_.target, call.frame, here_.multiprocessors).empty())
          legal.emplace_back(
              cost_of(gemm_, choice, here_.target, here_.multiprocessors, call.frame).value_or(0), choice);
      }
      std::ranges::sort(legal);
      for (std::size_t i = 0; i < legal.size() && 2 * legal[i].first < 3 * legal[0].first; i += 1 + (i / 5))
        chosen.push_back(legal[i]);
    }
    return chosen;
  }

  static std::vector<Overrides> choices_of(const Variant& variant) {
    std::vector<Overrides> choices{{variant.name, {}}};
    for (const TuneParameter& parameter : variant.tune) {
      if (!reads(variant.cost.expr, parameter.slot)) continue;
      for (Overrides& earlier : std::exchange(choices, {})) {
        for (const std::int64_t value : parameter.values)
          earlier.params[parameter.name] = value, choices.push_back(earlier);
      }
    }
    return choices;
  }

  Runtime runtime_{kiln_runtime_options{}};
  const Module& gemm_ = runtime_.open("gemm").module();
  Device& device_ = device_named("cuda:0");
  Destination here_ = Destination::of(device_.facts());
  RandomInputs inputs_{device_};
};

void report(std::span<char*> words) {
  const std::string_view mode = words.size() >= 2 ? words[0] : "";
  if (mode != "fusions" && mode != "candidates")
    throw std::runtime_error(
        "usage: kiln-gemm-variations fusions|candidates SHAPES.csv|SEED[:COUNT] [NAME=VALUE]...");
  Variations variations;
  const std::vector<Assignments> calls = gemm_calls(variations.gemm(), words[1], words.subspan(2));
  mode == "fusions" ? variations.time_fusions(calls) : variations.time_candidates(calls);
}

}  // namespace
}  // namespace kiln::core

int main(int argc, char** argv) try {
  kiln::core::report({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "kiln-gemm-variations: %s\n", error.what());
  return 1;
}
