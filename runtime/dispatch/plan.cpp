#include "runtime/dispatch/plan.hpp"

#include <fmt/ranges.h>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

Overrides choice_in(const Variant& variant, std::span<const std::int64_t> known) {
  Overrides choice{variant.name, {}};
  for (const TuneParameter& parameter : variant.tune) choice.params[parameter.name] = known[parameter.slot];
  return choice;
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
  for (const InnerCall& call : variant.calls) calls.push_back(folded(call, known));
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
  std::vector<Ranking::Costed> costed;
  for (const Variant& variant : module.variants) {
    if (!overrides.variant.empty() && overrides.variant != variant.name) continue;
    std::optional<Candidates> candidates;
    std::string reason = variant.is_library() && overrides.variant.empty()
                             ? "it runs only where it is named"
                             : settle_parameters(variant, overrides, target, call, known, &candidates);
    if (reason.empty() && overrides.variant.empty() && !is_preferred(variant, target, known))
      reason = fmt::format("it is preferred only where `{}`", variant.preferred.text);
    if (reason.empty()) {
      const Plan& plan = *plans_.emplace_back(std::make_unique<Plan>(module, variant, target, known));
      if (candidates && costed.empty()) first_costed_ = &plan;
      if (candidates) costed.push_back({variant, compile_time_frame(plan), std::move(*candidates)});
      if (plan.when.empty() && plan.fixed_cluster == 1 && costed.empty()) break;
      reason = does_not_hold(variant.when);
    }
    reasons_ += fmt::format("\n  {}: {}", variant.name, reason);
  }
  if (!costed.empty()) ranking_ = std::make_unique<Ranking>(module, std::move(costed), target);
  add_tuned(module, target, call, known, tuned);
}

void Specialization::add_tuned(const Module& module, const Target& target, const Frame& call, Frame& known,
                               std::span<const TunedChoice* const> tuned) {
  if (tuned.empty()) return;
  index_ = std::make_unique<TunedIndex<Tuned>>(module, tuned.size());
  for (const TunedChoice* choice : tuned) {
    std::unique_ptr<Plan>& plan = tuned_plans_[choice->row->choice];
    if (!plan) {
      const Variant& variant = module.variant_named(choice->row->choice.variant);
      // A row may serve types that its variant does not take.
      if (!settle_parameters(variant, choice->row->choice, target, call, known).empty()) continue;
      plan = std::make_unique<Plan>(module, variant, target, known);
    }
    index_->add(choice->dimensions, {plan.get(), choice});
  }
}

Specialization::Ranking::Ranking(const Module& module, std::vector<Costed> costed, Target target)
    : module_(module),
      target_(std::move(target)),
      costed_(std::move(costed)),
      sizes_(costed_.front().variant.first_free_slot) {
  std::set<Slot> slots;
  for (const Costed& each : costed_) slots.merge(compute_sizes(each.variant, target_, each.known, sizes_));
  size_slots_.assign(slots.begin(), slots.end());
  ranked_ = std::make_unique<HotTable<Ranked>>(size_slots_);
}

Plan* Specialization::Ranking::choose(Frame& call) {
  sizes_.run(call);
  const Ranked* ranked = ranked_->find({}, call);
  for (Plan* plan : ranked != nullptr ? *ranked : rank(call)) {
    if (plan->takes(call)) return plan;
  }
  return nullptr;
}

[[gnu::noinline]] const Specialization::Ranking::Ranked& Specialization::Ranking::rank(const Frame& call) {
  std::multimap<std::int64_t, Plan*> by_cost;
  for (const Costed& each : costed_) {
    Frame known = each.known;
    each.candidates.put_cheapest(call, known);
    const std::scoped_lock lock(mutex_);
    std::unique_ptr<Plan>& plan = plans_[choice_in(each.variant, known)];
    if (!plan) plan = std::make_unique<Plan>(module_, each.variant, target_, known);
    by_cost.emplace(cost_of(each.variant, target_, call, known), plan.get());
  }
  auto ranked = std::make_unique<Ranked>();
  for (const auto& [cost, plan] : by_cost) ranked->push_back(plan);
  return ranked_->insert({}, call, std::move(ranked));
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

std::string why_not(const Module& module, const Overrides& choice, const Target& target, const Frame& call,
                    int multiprocessors) {
  const Variant& variant = module.variant_named(choice.variant);
  Frame known = known_for(module, target, multiprocessors, call);
  std::string reason = settle_parameters(variant, choice, target, call, known);
  if (reason.empty() && evaluate(fold(variant.when, known), call) == 0) return does_not_hold(variant.when);
  return reason;
}

bool is_worth_tuning(const Module& module, const Overrides& choice, const Target& target, int multiprocessors,
                     const Frame& call) {
  const Variant& variant = module.variant_named(choice.variant);
  Frame known = known_for(module, target, multiprocessors, call);
  const auto holds = [&](const Formula& condition) { return evaluate(fold(condition, known), call) != 0; };
  return settle_parameters(variant, choice, target, call, known).empty() && holds(variant.when) &&
         std::ranges::all_of(variant.worth_tuning, holds);
}

std::optional<std::int64_t> cost_of(const Module& module, const Overrides& choice, const Target& target,
                                    int multiprocessors, const Frame& call) {
  const Variant& variant = module.variant_named(choice.variant);
  Frame known = known_for(module, target, multiprocessors, call);
  if (!variant.cost.expr || !settle_parameters(variant, choice, target, call, known).empty())
    return std::nullopt;
  return cost_of(variant, target, call, known);
}

Overrides choice_of(const Plan& plan) { return choice_in(plan.variant, plan.compiled_in); }

std::unique_ptr<Plan> plan_for(const Module& module, const Overrides& choice, const Target& target,
                               int multiprocessors, const Frame& call) {
  const Variant& variant = module.variant_named(choice.variant);
  Frame known = known_for(module, target, multiprocessors, call);
  if (const std::string reason = settle_parameters(variant, choice, target, call, known); !reason.empty())
    throw Error(KILN_INVALID_ARGUMENT, reason);
  return std::make_unique<Plan>(module, variant, target, known);
}

void Specialization::fail_to_choose() const { throw Error(KILN_INVALID_ARGUMENT, reasons_); }

}  // namespace kiln::core
