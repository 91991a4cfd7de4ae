#include "runtime/dispatch/parameters.hpp"

#include <fmt/ranges.h>

#include "runtime/base/error.hpp"
#include "runtime/vendor/libraries.hpp"

namespace kiln::core {
namespace {

// Launches are planned for the device's own number of multiprocessors, but kernels are chosen for a standard
// one.
void prepare_to_choose(const Target& target, Frame& known) {
  known[kMultiprocessorsSlot] = target.standard_count(static_cast<int>(known[kMultiprocessorsSlot]));
}

const Formula* broken_requirement(const Variant& variant, const Frame& known) {
  const auto broken =
      std::ranges::find(variant.requirements, 0, [&](const Formula& each) { return evaluate(each, known); });
  return broken != variant.requirements.end() ? &*broken : nullptr;
}

// Tries every combination of the `open` parameters. Among equals, the one whose values are listed first wins.
class CheapestSearch {
 public:
  CheapestSearch(const Variant& variant, std::span<const TuneParameter* const> open, Frame& trial)
      : variant_(variant), open_(open), trial_(trial) {
    search(0);
    for (std::size_t i = 0; i < best_.size(); ++i) trial[open[i]->slot] = best_[i];
  }

 private:
  void search(std::size_t next) {
    if (next == open_.size()) return consider();
    for (const std::int64_t value : open_[next]->values) {
      trial_[open_[next]->slot] = value;
      search(next + 1);
    }
  }

  void consider() {
    if (broken_requirement(variant_, trial_) != nullptr) return;
    const std::int64_t cost = evaluate(variant_.cost, trial_);
    if (!best_.empty() && cost >= least_) return;
    least_ = cost;
    best_.clear();
    for (const TuneParameter* parameter : open_) best_.push_back(trial_[parameter->slot]);
  }

  const Variant& variant_;
  std::span<const TuneParameter* const> open_;
  Frame& trial_;
  std::vector<std::int64_t> best_;
  std::int64_t least_ = 0;
};

}  // namespace

std::string does_not_hold(const Formula& condition) {
  return fmt::format("`{}` does not hold", condition.text);
}

Frame known_for(const Module& module, const Target& target, int multiprocessors, const Frame& call) {
  Frame whole = call;
  complete_key(module, target.standard_count(multiprocessors), whole);
  Frame known{};
  for (const Slot slot : module.key_slots) known[slot] = whole[slot];
  known[kIsCpuSlot] = target.backend == Backend::kCpu ? 1 : 0;
  known[kIsHipSlot] = target.backend == Backend::kHip ? 1 : 0;
  known[kSmSlot] = target.sm;
  known[kGfxSlot] = target.gfx;
  known[kWaveSizeSlot] = target.wave_size;
  known[kSharedLimitSlot] = target.shared_limit;
  known[kMultiprocessorsSlot] = multiprocessors != 0 ? multiprocessors : target.standard_count(0);
  known[kLargestClusterSlot] = largest_cluster_of(target);
  return known;
}

std::string settle_parameters(const Variant& variant, const Overrides& given, const Target& target,
                              const Frame& call, Frame& known) {
  if (!variant.serves(target)) return "it is for " + variant.describe_targets();
  Frame trial = known;
  prepare_to_choose(target, trial);
  std::vector<const TuneParameter*> open;
  for (const TuneParameter& parameter : variant.tune) {
    const auto fixed = given.params.find(parameter.name);
    if (fixed == given.params.end() && reads(variant.cost.expr, parameter.slot)) {
      open.push_back(&parameter);
      continue;
    }
    const std::int64_t value =
        fixed != given.params.end() ? fixed->second : evaluate(parameter.initial, trial);
    if (std::ranges::count(parameter.values, value) == 0)
      return fmt::format("{} is {}, and must be one of {}", parameter.name, value, parameter.values);
    trial[parameter.slot] = value;
  }
  if (!open.empty()) {
    for (const Slot slot : variant.cost_slots) trial[slot] = call[slot];
    const CheapestSearch search(variant, open, trial);
  }
  for (const TuneParameter& parameter : variant.tune) known[parameter.slot] = trial[parameter.slot];
  const Expr when = fold(variant.when.expr, known);
  if (when->opcode == Opcode::kConstant && when->value == 0) return does_not_hold(variant.when);
  if (const Formula* broken = broken_requirement(variant, known)) return does_not_hold(*broken);
  return variant.is_library() ? why_unavailable(variant.library, target) : "";
}

std::int64_t cost_of(const Variant& variant, const Target& target, const Frame& call, Frame known) {
  prepare_to_choose(target, known);
  for (const Slot slot : variant.cost_slots) known[slot] = call[slot];
  return evaluate(variant.cost, known);
}

bool is_preferred(const Variant& variant, const Target& target, Frame known) {
  prepare_to_choose(target, known);
  return evaluate(variant.preferred, known) != 0;
}

}  // namespace kiln::core
