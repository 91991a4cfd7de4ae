#include "tools/cli/workload.hpp"

#include "runtime/base/csv.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/dispatch/problem.hpp"
#include "tools/common/merge_bundles.hpp"
#include "tools/common/warn.hpp"

namespace kiln::core {
namespace {

// A GPU chooses a variant by its own target, and then takes no other's kernel.
void warn_if_the_gpu_has_more(const Module& module, const Target& target) {
  if (target.sm < 90 || target.suffix == 'a') return;
  const Target own = Target::parse(target.processor + 'a');
  for (const Variant& variant : module.variants) {
    if (!variant.serves(own) || variant.serves(target)) continue;
    warn("on such a GPU {} may choose {}, which {} lacks; build for {}", module.name, variant.name,
         target.name, own.name);
    return;
  }
}

}  // namespace

Workload::Workload(Runtime& runtime, const Invocation& invocation, const std::vector<std::string>& modules)
    : runtime_(runtime), targets_(invocation.targets()) {
  if (modules.empty() && (!invocation.settings.empty() || !invocation.overrides().empty()))
    fail(KILN_INVALID_ARGUMENT,
         "--set, --variant and --param change a module's cases, not a trace; name the module");
  // A call can do without a table. What is built without one would be wrong for as long as it is deployed.
  for (const std::string& path : split(runtime.settings().tuned.value, ':'))
    TunedTable::parse(CsvReader::read_bytes(path), path);
  const std::string& output = invocation.whole_output.empty() ? invocation.output : invocation.whole_output;
  if (const std::optional<Bundle> earlier = bundle_at(output)) runtime.services().tuned.add(*earlier);
  for (const std::string& name : modules) add_module(name, invocation);
  for (const std::string& path : invocation.traces) {
    torn_lines_ += read_trace(path, [&](const TracedCall& traced) {
      Operator& op = runtime.open(traced.module, traced.overrides);
      for (const Target& target : targets_)
        for_each_alignment(traced.call, [&](const Assignments& call) { return add_call(op, call, target); });
    });
  }
  if (kernels_.empty() && problems_.empty())
    fail(KILN_INVALID_ARGUMENT, "there are no calls, and so no kernels, for those targets");
}

void Workload::add_module(const std::string& name, const Invocation& invocation) {
  Operator& op = runtime_.open(name, invocation.overrides());
  const Module& module = op.module();
  for (const Target& target : targets_) {
    if (std::ranges::none_of(module.variants,
                             [&](const Variant& variant) { return variant.serves(target); })) {
      warn("{} is left out for {}, for which it has no variant", name, target.name);
      continue;
    }
    for (const Assignments& call : cases_of(module, invocation.assignments())) add_call(op, call, target);
    if (!invocation.settings.empty() || !op.overrides().empty()) continue;
    for (const Destination& destination : destinations_for(op, target)) {
      for (const TunedChoice& tuned :
           runtime_.services().choices.given(module, target, destination.multiprocessors)) {
        // The output's rows are for the shapes of other runs.
        const TunedRow::Source source = tuned.row->source;
        if (source == TunedRow::Source::kTable ||
            (source == TunedRow::Source::kBundle && !invocation.bundle.empty()))
          add_call(op, tuned.call, target);
      }
    }
  }
}

// Finding them takes a look at every tuned row.
const std::vector<Destination>& Workload::destinations_for(const Operator& op, const Target& target) {
  const auto [known, is_new] = destinations_.try_emplace({&op, target.name});
  if (is_new) known->second = op.destinations_for(target);
  return known->second;
}

// A call that is wrong in itself is bad input. One that only this target cannot take leaves the rest to be
// built.
Selection Workload::add_call(Operator& op, const Assignments& call, const Target& target) {
  const PlaceholderCall placeholder(op.module(), call);
  Frame frame;
  bind_call(op.module(), placeholder.args(), frame);
  Selection selection;
  add_kernels(op, placeholder.args(), describe(call), target, selection);
  return selection;
}

void Workload::add_kernels(Operator& op, Operator::Args args, const std::string& call, const Target& target,
                           Selection& selection) {
  if (modules_.insert(&op.module()).second) {
    for (const Target& each : targets_) warn_if_the_gpu_has_more(op.module(), each);
  }
  std::set<const Plan*> followed;
  for (const Destination& destination : destinations_for(op, target)) {
    try {
      const Plan& plan = op.choose(args, destination, VendorLibraries::kNone).plan;
      selection.push_back(&plan);
      if (followed.insert(&plan).second)
        op.for_each_inner_call(args, plan, [&](Operator& callee, Operator::Args inner) {
          add_kernels(callee, inner, call, target, selection);
        });
      if (!plan.variant.has_source() || !plans_.insert(&plan).second) continue;
      KernelRequest request = op.request(plan, target);
      const std::tuple order(op.module().name, target.name, request.key);
      kernels_.emplace(order, Kernel{std::move(request), call});
    } catch (const Error& error) {
      problems_.insert(fmt::format("{} (for the call {})", error.what(), call));
    }
  }
}

std::vector<const Workload::Kernel*> Workload::kernels() const {
  std::vector<const Kernel*> ordered;
  ordered.reserve(kernels_.size());
  for (const auto& [order, kernel] : kernels_) ordered.push_back(&kernel);
  return ordered;
}

std::vector<TunedRow> Workload::tuned_rows() const {
  std::vector<TunedRow> rows;
  for (const Module* module : modules_) {
    for (const TunedRow* row : runtime_.services().tuned.given_rows(*module)) {
      if (std::ranges::count(targets_, row->target.processor, &Target::processor) > 0) rows.push_back(*row);
    }
  }
  return canonical_rows(std::move(rows));
}

}  // namespace kiln::core
