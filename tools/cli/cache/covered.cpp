#include "tools/cli/cache/covered.hpp"

#include "runtime/dispatch/problem.hpp"

namespace kiln::core {

CoveredSizes::CoveredSizes(Operator& op, const Invocation& invocation,
                           const std::function<bool(const KernelRequest&)>& is_stored) {
  const Module& module = op.module();
  const std::vector<Sweep> given = sweeps_in(invocation.assignments());
  for (const Sweep& sweep : given) {
    if (!sweep.is_for(module))
      fail(KILN_INVALID_ARGUMENT, "{}.{} is for another module than {}", sweep.module, sweep.name,
           module.name);
  }
  Sweeps sweeps(module, given);
  call = cases_of(module, sweeps.fixed).front();
  const bool has_own_range = !sweeps.varied.empty();
  std::optional<Sweep> usual;
  if (!has_own_range) {
    if (invocation.bundle.empty() || module.dimensions.empty()) return;
    sweeps.varied.push_back(&usual.emplace(module.dimensions[module.bucket_dimension].name, "1..8192"));
  }
  const Destination destination = invocation.destination_for(op);
  std::map<const Plan*, bool> known;
  const std::function<bool(Operator&, Operator::Args)> is_covered = [&](Operator& each, Operator::Args args) {
    const Plan& plan = each.choose(args, destination).plan;
    const auto [place, is_new] = known.emplace(&plan, true);
    if (is_new && plan.variant.has_source())
      place->second = is_stored(each.request(plan, destination.target));
    bool all = place->second;
    each.for_each_inner_call(
        args, plan, [&](Operator& callee, Operator::Args inner) { all = all && is_covered(callee, inner); });
    return all;
  };
  const Assignments base = call;
  for_each_combination(sweeps.varied, [&](const Assignments& swept) {
    const Assignments whole = overridden(base, swept);
    const bool hits = is_covered(op, PlaceholderCall(module, whole).args());
    if (has_own_range && missing.empty() && (!hits || covered.empty())) call = whole;
    (hits ? covered : missing).add(swept);
  });
}

}  // namespace kiln::core
