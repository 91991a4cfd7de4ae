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

// Appends each combination of the `open` parameters' values that is accepted, with the first changing
// slowest.
template <class Accept>
void list_combinations(std::span<const TuneParameter* const> open, std::vector<std::int64_t>& begun,
                       IncrementalFormulas::Values& trial, const Accept& accepts,
                       std::vector<std::int64_t>& values) {
  if (const std::size_t next = begun.size(); next < open.size()) {
    for (const std::int64_t value : open[next]->values) {
      trial.set(next, value);
      begun.push_back(value);
      list_combinations(open, begun, trial, accepts, values);
      begun.pop_back();
    }
  } else if (accepts()) {
    values.insert(values.end(), begun.begin(), begun.end());
  }
}

bool is_left_to_cost(const TuneParameter& parameter, const Variant& variant, const Overrides& given) {
  return variant.cost.expr && !given.params.contains(parameter.name) &&
         reads(variant.cost.expr, parameter.slot);
}

std::vector<Slot> slots_left_to_cost(const Variant& variant, const Overrides& given) {
  std::vector<Slot> slots;
  for (const TuneParameter& parameter : variant.tune) {
    if (is_left_to_cost(parameter, variant, given)) slots.push_back(parameter.slot);
  }
  return slots;
}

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

Candidates::Candidates(const Variant& variant, const Overrides& given, const Target& target,
                       const Frame& known)
    : variant_(variant), known_(known), slots_(slots_left_to_cost(variant, given)), cost_(slots_) {
  prepare_to_choose(target, known_);
  cost_.add(variant.cost);
  std::vector<const TuneParameter*> open;
  for (const Slot slot : slots_) {
    open.push_back(&*std::ranges::find(variant.tune, slot, &TuneParameter::slot));
    known_[slot] = open.back()->values.back();
  }
  IncrementalFormulas conditions(slots_);
  for (const Formula& requirement : variant.requirements) conditions.add(requirement);
  const std::size_t preferred = conditions.add(variant.preferred);
  IncrementalFormulas::Values trial(conditions, known_);
  const auto is_legal = [&] {
    for (std::size_t i = 0; i < preferred; ++i) {
      if (trial.of(i) == 0) return false;
    }
    return true;
  };
  std::vector<std::int64_t> begun;
  list_combinations(open, begun, trial, [&] { return trial.of(preferred) != 0 && is_legal(); }, values_);
  if (values_.empty() && !given.variant.empty()) list_combinations(open, begun, trial, is_legal, values_);
}

// Among equals, the one whose values are listed first wins.
void Candidates::put_cheapest(const Frame& call, Frame& known) const {
  Frame frame = known_;
  for (const Slot slot : variant_.cost_slots) frame[slot] = call[slot];
  for (const Slot slot : slots_) known[slot] = frame[slot];
  IncrementalFormulas::Values trial(cost_, frame);
  std::optional<std::int64_t> least;
  for (std::size_t first = 0; first < values_.size(); first += slots_.size()) {
    for (std::size_t i = 0; i < slots_.size(); ++i) trial.set(i, values_[first + i]);
    const std::int64_t cost = trial.of(0);
    if (least && cost >= *least) continue;
    least = cost;
    for (std::size_t i = 0; i < slots_.size(); ++i) known[slots_[i]] = values_[first + i];
  }
}

std::string settle_parameters(const Variant& variant, const Overrides& given, const Target& target,
                              const Frame& call, Frame& known, std::optional<Candidates>* searched) {
  if (!variant.serves(target)) return "it is for " + variant.describe_targets();
  Frame trial = known;
  prepare_to_choose(target, trial);
  for (const TuneParameter& parameter : variant.tune) {
    if (is_left_to_cost(parameter, variant, given)) continue;
    const auto fixed = given.params.find(parameter.name);
    const std::int64_t value =
        fixed != given.params.end() ? fixed->second : evaluate(parameter.initial, trial);
    if (std::ranges::count(parameter.values, value) == 0)
      return fmt::format("{} is {}, and must be one of {}", parameter.name, value, parameter.values);
    trial[parameter.slot] = value;
  }
  std::optional<Candidates> own;
  if (variant.cost.expr)
    (searched != nullptr ? *searched : own).emplace(variant, given, target, trial).put_cheapest(call, trial);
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

std::set<Slot> compute_sizes(const Variant& variant, const Target& target, Frame known, Program& program) {
  prepare_to_choose(target, known);
  std::set<Expr> seen;
  std::set<Slot> slots;
  for (std::vector<Expr> left{variant.cost.expr}; !left.empty();) {
    const Expr part = std::move(left.back());
    left.pop_back();
    if (!part || (part->varies & kVariesWithCall) == 0 || !seen.insert(part).second) continue;
    if (std::ranges::any_of(variant.tune, [&](const TuneParameter& each) { return reads(part, each.slot); }))
      left.insert(left.end(), part->operands.begin(), part->operands.end());
    else
      slots.insert(program.compute_in_slot(fold({variant.cost.text, part}, known)));
  }
  return slots;
}

bool is_preferred(const Variant& variant, const Target& target, Frame known) {
  prepare_to_choose(target, known);
  return evaluate(variant.preferred, known) != 0;
}

}  // namespace kiln::core
