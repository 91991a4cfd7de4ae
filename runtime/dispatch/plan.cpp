#include "runtime/dispatch/plan.hpp"

#include <fmt/ranges.h>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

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
  if (when->opcode == Opcode::kConstant && when->value == 0)
    return fmt::format("`{}` does not hold", variant.when.text);
  for (const Formula& requirement : variant.requirements) {
    if (evaluate(requirement, known) == 0) return fmt::format("`{}` does not hold", requirement.text);
  }
  return {};
}

}  // namespace

void Overrides::check(const Module& module) const {
  const std::span candidates =
      variant.empty() ? std::span(module.variants) : std::span(&module.variant_named(variant), 1);
  std::vector<std::string> known;
  for (const Variant& each : candidates) std::ranges::copy(names_of(each.tune), std::back_inserter(known));
  for (const auto& [name, value] : params) {
    if (std::ranges::count(known, name) > 0) continue;
    fail(KILN_NOT_FOUND, "{} has no tuning parameter '{}'; {}", module.name, name, suggest(name, known));
  }
}

Plan::Plan(const Variant& variant, const Target& target, const Frame& known)
    : when(variant.first_free_slot),
      program(variant.first_free_slot),
      variant(variant),
      compiled_in(known.begin(), known.begin() + variant.first_free_slot) {
  if (const Formula condition = fold(variant.when, known); condition.expr->opcode != Opcode::kConstant) {
    when.require(condition);
  }
  workspace_bytes = program.compute(fold(variant.workspace_bytes, known));
  for (const Step& step : variant.steps) launches.emplace_back(step, target, known, program);
}

Frame compile_time_frame(const Plan& plan) {
  Frame frame{};
  std::ranges::copy(plan.compiled_in, frame.begin());
  return frame;
}

Specialization::Specialization(const Module& module, const Overrides& overrides, const Target& target,
                               int multiprocessors, const Frame& call)
    : reasons_("no variant can run this call on " + target.name) {
  Frame known{};
  for (const Slot slot : module.key_slots) known[slot] = call[slot];
  known[kIsCpuSlot] = target.backend == Backend::kCpu ? 1 : 0;
  known[kIsHipSlot] = target.backend == Backend::kHip ? 1 : 0;
  known[kSmSlot] = target.sm;
  known[kWaveSizeSlot] = target.wave_size;
  known[kSharedLimitSlot] = target.shared_limit;
  known[kMultiprocessorsSlot] = multiprocessors;
  for (const Variant& variant : module.variants) {
    if (!overrides.variant.empty() && overrides.variant != variant.name) continue;
    std::string reason = rule_out(variant, overrides, target, known);
    if (reason.empty()) {
      if (plans_.emplace_back(std::make_unique<Plan>(variant, target, known))->when.empty()) break;
      reason = fmt::format("`{}` does not hold", variant.when.text);
    }
    reasons_ += fmt::format("\n  {}: {}", variant.name, reason);
  }
}

void Specialization::fail_to_choose() const { throw Error(KILN_INVALID_ARGUMENT, reasons_); }

}  // namespace kiln::core
