#include "runtime/deploy/workload.hpp"

#include "runtime/base/csv.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/warn.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/dispatch/problem.hpp"

namespace kiln::core {
namespace {

// A GPU chooses a variant by its own target, and then takes no other's kernel.
void warn_if_the_gpu_has_more(const Module& module, const Target& target) {
  if (target.sm < 90 || target.suffix == 'a') return;
  const Target own = Target::parse(target.processor + 'a');
  std::vector<std::string> lacking;
  for (const Variant& variant : module.variants) {
    if (variant.serves(own) && !variant.serves(target)) lacking.push_back(variant.name);
  }
  if (lacking.empty()) return;
  warn("on such a GPU {} may choose {}, which {} lacks; build for {}", module.name, join(lacking, " or "),
       target.name, own.name);
}

}  // namespace

Workload::Workload(Runtime& runtime, const CallSet& calls, std::vector<Target> targets,
                   bool with_bundled_rows)
    : runtime_(runtime), targets_(std::move(targets)), is_generic_(calls.generic) {
  // A call can do without a table. What is built without one would be wrong for as long as it is deployed.
  for (const std::string& path : split(runtime.settings().tuned.value, ':'))
    TunedTable::parse(CsvReader::read_bytes(path), path);
  for (Operator* op : operators_of(runtime, calls)) add_module(*op, calls, with_bundled_rows);
  torn_lines_ = for_each_traced_call(runtime, calls,
                                     [&](Operator& op, const Assignments& call, const Assignments& swept) {
                                       return add_call(op, {call, swept}, targets_);
                                     });
  if (kernels_.empty() && refusals_.empty())
    fail(KILN_INVALID_ARGUMENT, "there are no calls, and so no kernels, for those targets");
}

void Workload::add_module(Operator& op, const CallSet& calls, bool with_bundled_rows) {
  const Module& module = op.module();
  for (const Target& target : targets_) {
    if (std::ranges::none_of(module.variants,
                             [&](const Variant& variant) { return variant.serves(target); })) {
      warn("{} is left out for {}, for which it has no variant", module.name, target.name);
      continue;
    }
    for_each_case(op, calls, [&](Operator&, const Assignments& call, const Assignments& swept) {
      return add_call(op, {call, swept}, {&target, 1});
    });
    if (!calls.settings.empty() || !op.overrides().empty()) continue;
    for (const Destination& destination : destinations_for(op, target)) {
      for (const TunedChoice& tuned :
           runtime_.services().choices.given(module, target, destination.multiprocessors)) {
        // The output's rows are for the shapes of other runs.
        const TunedRow::Source source = tuned.row->source;
        if (source == TunedRow::Source::kTable || (source == TunedRow::Source::kBundle && with_bundled_rows))
          add_call(op, {tuned.call, {}}, {&target, 1});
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
Selection Workload::add_call(Operator& op, const Call& call, std::span<const Target> targets) {
  if (runtime_.store().is_cancelled()) fail_cancelled();
  const PlaceholderCall placeholder(op.module(), call.whole);
  Frame frame;
  bind_call(op.module(), placeholder.args(), frame);
  Selection selection;
  for (const Target& target : targets) add_kernels(op, placeholder.args(), call, target, selection);
  return selection;
}

void Workload::add_kernels(Operator& op, Operator::Args args, const Call& call, const Target& target,
                           Selection& selection) {
  if (modules_.insert(&op.module()).second) {
    for (const Target& each : targets_) warn_if_the_gpu_has_more(op.module(), each);
  }
  const Kernel* last = nullptr;
  for (const Destination& destination : destinations_for(op, target)) {
    try {
      const Plan& plan = op.choose(args, destination, VendorLibraries::kNone).plan;
      selection.push_back(&plan);
      op.for_each_inner_call(args, plan, [&](Operator& callee, Operator::Args inner) {
        const Module& module = callee.module();
        if (!is_generic_) return add_kernels(callee, inner, call, target, selection);
        if (module.has_generic)
          add_kernels(runtime_.open(module.name + std::string(kGenericSuffix)), inner, call, target,
                      selection);
      });
      if (!plan.variant.has_source()) continue;
      Kernel*& kernel = plans_[&plan];
      if (kernel == nullptr) {
        KernelRequest request = op.request(plan, target);
        request.shape = describe(call.whole);
        const std::tuple order(op.module().name, target.name, request.key);
        kernel = &kernels_.emplace(order, Kernel{std::move(request)}).first->second;
      }
      if (std::exchange(last, kernel) != kernel) kernel->sizes.add(call.swept);
    } catch (const Error& error) {
      // Over a range, the calls that are refused for one reason are one problem.
      const std::string reason = error.what();
      const std::string subject = call.swept.empty() ? reason + '\0' + describe(call.whole) : reason;
      refusals_.try_emplace(subject, Refusal{describe(call.whole)}).first->second.sizes.add(call.swept);
    }
  }
}

std::set<std::string> Workload::problems() const {
  std::set<std::string> problems;
  for (const auto& [subject, refusal] : refusals_) {
    problems.insert(fmt::format("{} (for the call {}{})", subject.substr(0, subject.find('\0')), refusal.call,
                                refusal.sizes.empty() ? "" : ", with " + refusal.sizes.describe()));
  }
  return problems;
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

std::vector<Target> targets_named(const std::vector<std::string>& names, const std::string& device) {
  std::vector<Target> found;
  for (const std::string& each : names.empty() ? std::vector<std::string>(1) : names) {
    const std::string name(trimmed(each));
    Target named =
        name.empty() || name == "native" ? device_named(device).facts().target : Target::parse(name);
    if (find_named(found, named.name) == nullptr) found.push_back(std::move(named));
  }
  return found;
}

}  // namespace kiln::core
