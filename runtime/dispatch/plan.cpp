#include "runtime/dispatch/plan.hpp"

#include <fmt/ranges.h>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/vendor/libraries.hpp"

namespace kiln::core {
namespace {

std::string does_not_hold(const Formula& condition) {
  return fmt::format("`{}` does not hold", condition.text);
}

// Puts the variant's tuned values in the frame. Returns why it can never run here, or nothing if it may.
std::string rule_out(const Variant& variant, const Overrides& overrides, const Target& target, Frame& known) {
  if (!variant.serves(target)) return "it is for " + variant.describe_targets();
  for (const TuneParameter& parameter : variant.tune) {
    const auto given = overrides.params.find(parameter.name);
    const std::int64_t value =
        given != overrides.params.end() ? given->second : evaluate(parameter.initial, known);
    if (std::ranges::count(parameter.values, value) == 0) {
      return fmt::format("{} is {}, and must be one of {}", parameter.name, value, parameter.values);
    }
    known[parameter.slot] = value;
  }
  const Expr when = fold(variant.when.expr, known);
  if (when->opcode == Opcode::kConstant && when->value == 0) return does_not_hold(variant.when);
  for (const Formula& requirement : variant.requirements) {
    if (evaluate(requirement, known) == 0) return does_not_hold(requirement);
  }
  return variant.is_library() ? why_unavailable(variant.library, target) : "";
}

// What is settled once a call's types and specialised values are, and its device.
Frame known_for(const Module& module, const Target& target, int multiprocessors, const Frame& call) {
  Frame known{};
  for (const Slot slot : module.key_slots) known[slot] = call[slot];
  known[kIsCpuSlot] = target.backend == Backend::kCpu ? 1 : 0;
  known[kIsHipSlot] = target.backend == Backend::kHip ? 1 : 0;
  known[kSmSlot] = target.sm;
  known[kGfxSlot] = target.gfx;
  known[kWaveSizeSlot] = target.wave_size;
  known[kSharedLimitSlot] = target.shared_limit;
  known[kMultiprocessorsSlot] = std::max(multiprocessors, 1);
  known[kLargestClusterSlot] = largest_cluster_of(target);
  return known;
}

}  // namespace

Plan::Plan(const Module& module, const Variant& variant, const Target& target, const Frame& known)
    : Schedule(variant, target, known, kVariesWithCall),
      when(variant.first_free_slot),
      variant(variant),
      compiled_in(known.begin(), known.begin() + variant.first_free_slot) {
  if (const Formula condition = fold(variant.when, known); condition.expr->opcode != Opcode::kConstant) {
    when.require(condition);
  }
  for (const TensorMap& map : variant.tensor_maps) maps.emplace_back(map, module, known);
}

const Schedule& Plan::for_any_context(const Target& target) {
  if (const Schedule* known = published_flexible_.load(std::memory_order_acquire)) return *known;
  const std::scoped_lock lock(loading);
  if (!flexible_) {
    flexible_ = std::make_unique<Schedule>(variant, target, compile_time_frame(*this),
                                           kVariesWithCall | kVariesWithDevice);
    published_flexible_ = flexible_.get();
  }
  return *flexible_;
}

Frame compile_time_frame(const Plan& plan) {
  Frame frame{};
  std::ranges::copy(plan.compiled_in, frame.begin());
  return frame;
}

Specialization::Specialization(const Module& module, const Overrides& overrides, const Target& target,
                               int multiprocessors, const Frame& call,
                               std::span<const TunedChoice* const> tuned)
    : reasons_("no variant can run this call on " + target.name) {
  Frame known = known_for(module, target, multiprocessors, call);
  for (const Variant& variant : module.variants) {
    if (!overrides.variant.empty() && overrides.variant != variant.name) continue;
    std::string reason = variant.is_library() && overrides.variant.empty()
                             ? "it runs only where it is named"
                             : rule_out(variant, overrides, target, known);
    if (reason.empty() && overrides.variant.empty() && evaluate(variant.preferred, known) == 0)
      reason = fmt::format("it is preferred only where `{}`", variant.preferred.text);
    if (reason.empty()) {
      const Plan& plan = *plans_.emplace_back(std::make_unique<Plan>(module, variant, target, known));
      if (plan.when.empty() && plan.fixed_cluster == 1) break;
      reason = does_not_hold(variant.when);
    }
    reasons_ += fmt::format("\n  {}: {}", variant.name, reason);
  }
  add_tuned(module, target, known, tuned);
}

void Specialization::add_tuned(const Module& module, const Target& target, Frame& known,
                               std::span<const TunedChoice* const> tuned) {
  if (tuned.empty()) return;
  index_ = std::make_unique<TunedIndex<Tuned>>(module, tuned.size());
  for (const TunedChoice* choice : tuned) {
    std::unique_ptr<Plan>& plan = tuned_plans_[choice->row->choice];
    if (!plan) {
      const Variant& variant = module.variant_named(choice->row->choice.variant);
      // A row may serve types that its variant does not take.
      if (!rule_out(variant, choice->row->choice, target, known).empty()) continue;
      plan = std::make_unique<Plan>(module, variant, target, known);
    }
    index_->add(choice->dimensions, {plan.get(), choice});
  }
}

Plan& Specialization::choose_within(const Partition& partition, Frame& frame) {
  const auto fits = [&](const Plan& plan) {
    return std::cmp_less_equal(plan.fixed_cluster, partition.largest_cluster);
  };
  Plan& usual = choose(frame);
  if (fits(usual)) return usual;
  for (const auto& plan : plans_) {
    if (fits(*plan) && plan->takes(frame)) return *plan;
  }
  fail(KILN_INVALID_ARGUMENT, "the variant {} has clusters of {} blocks, and the stream's context can run {}",
       usual.variant.name, usual.fixed_cluster, partition.largest_cluster);
}

std::string why_not(const Module& module, const Overrides& choice, const Target& target, const Frame& call) {
  const Variant& variant = module.variant_named(choice.variant);
  Frame known = known_for(module, target, 0, call);
  std::string reason = rule_out(variant, choice, target, known);
  if (reason.empty() && evaluate(fold(variant.when, known), call) == 0) return does_not_hold(variant.when);
  return reason;
}

bool is_worth_tuning(const Module& module, const Overrides& choice, const Target& target, int multiprocessors,
                     const Frame& call) {
  const Variant& variant = module.variant_named(choice.variant);
  Frame known = known_for(module, target, multiprocessors, call);
  const auto holds = [&](const Formula& condition) { return evaluate(fold(condition, known), call) != 0; };
  return rule_out(variant, choice, target, known).empty() && holds(variant.when) &&
         std::ranges::all_of(variant.worth_tuning, holds);
}

Overrides choice_of(const Plan& plan) {
  Overrides choice{plan.variant.name, {}};
  for (const TuneParameter& parameter : plan.variant.tune)
    choice.params[parameter.name] = plan.compiled_in[parameter.slot];
  return choice;
}

std::unique_ptr<Plan> plan_for(const Module& module, const Overrides& choice, const Target& target,
                               int multiprocessors, const Frame& call) {
  const Variant& variant = module.variant_named(choice.variant);
  Frame known = known_for(module, target, multiprocessors, call);
  if (const std::string reason = rule_out(variant, choice, target, known); !reason.empty())
    throw Error(KILN_INVALID_ARGUMENT, reason);
  return std::make_unique<Plan>(module, variant, target, known);
}

void Specialization::fail_to_choose() const { throw Error(KILN_INVALID_ARGUMENT, reasons_); }

}  // namespace kiln::core
