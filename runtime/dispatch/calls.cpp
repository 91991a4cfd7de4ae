#include "runtime/dispatch/calls.hpp"

#include "runtime/base/interrupt.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/warn.hpp"
#include "runtime/dispatch/problem.hpp"

namespace kiln::core {
namespace {

// Null if the generic form is wanted, and there is none.
Operator* operator_for(Runtime& runtime, const std::string& name, const Overrides& overrides, bool generic) {
  const Module& module = runtime.modules().find(name);
  if (!generic || module.is_generic()) return &runtime.open(name, overrides);
  return module.has_generic ? &runtime.open(name + std::string(kGenericSuffix), overrides) : nullptr;
}

// A dimension, or an integer scalar that may decide between kernels. A name may be a type in another module.
bool is_size_in(const Module& module, const Assignments& call, const std::string& name) {
  const std::string* text = assigned(call, name);
  return text != nullptr && parse_number<std::int64_t>(*text) && find_named(module.types, name) == nullptr;
}

// One that no tuned row, formula or stride depends on, such as the length of rope's table.
bool cannot_decide(const Module& module, const std::string& name, bool is_tuned) {
  const Dimension* dimension = find_named(module.dimensions, name);
  if (dimension == nullptr) return false;
  const Slot slot = dimension->slot;
  const auto reads_it = [&](const Formula& formula) { return reads(formula.expr, slot); };
  const auto chooses_by_it = [&](const Variant& variant) {
    return reads_it(variant.when) || reads_it(variant.cost) || !variant.calls.empty();
  };
  const auto has_it_inside = [&](const Argument& argument) {
    return argument.axes.size() > 1 &&
           std::ranges::any_of(std::span(argument.axes).subspan(1), reads_it, &Axis::extent);
  };
  return (!is_tuned || std::ranges::count(module.row_slots, slot) == 0) &&
         std::ranges::count(module.key_slots, slot) == 0 &&
         std::ranges::none_of(module.specialized_lets, reads_it) &&
         std::ranges::none_of(module.variants, chooses_by_it) &&
         std::ranges::none_of(module.args, has_it_inside);
}

// Widens one recorded call at a time.
class Widener {
 public:
  Widener(Runtime& runtime, const CallSet& calls)
      : runtime_(runtime), named_(calls.modules), sweeps_(sweeps_in(calls.settings)) {}

  // Visits nothing if no setting is for that call, or if an earlier one came to the same.
  void widen(const Module& module, const TracedCall& traced,
             const std::function<void(const Assignments& call, const Assignments& swept)>& visit) {
    const std::vector<const Sweep*> sweeps = sweeps_for(module, traced.call);
    if (sweeps.empty()) return;
    const PlaceholderCall recorded(module, traced.call);
    // Calls that differ only in what is swept are widened once.
    bool is_first = true, is_repeat = false, has_widened = false;
    const PassedOver passed_over = for_each_combination(sweeps, [&](const Assignments& swept) {
      if (is_repeat) return;
      const Assignments call = recorded.resized(module, traced.call, swept);
      is_repeat = std::exchange(is_first, false) &&
                  !seen_.insert(trace_line({traced.module, traced.overrides, call})).second;
      if (is_repeat) return;
      visit(call, swept);
      has_widened = has_widened || overridden(traced.call, swept) != traced.call;
    });
    if (is_repeat) return;
    if (!has_widened && passed_over.count > 0)
      fail(KILN_INVALID_ARGUMENT,
           "{} takes no size of the range but the recorded one. If another size goes with it, give that a "
           "range too. It refuses {}",
           module.name, passed_over.first);
    passed_over_[module.name].add(passed_over);
  }

  // Throws if a setting was of no use.
  void finish() const {
    for (const Sweep& sweep : sweeps_) {
      const auto has_it = [&](const std::string& name) {
        const Module& module = runtime_.modules().find(name);
        return sweep.is_for(module) && std::ranges::count(module.symbols(), sweep.name) > 0;
      };
      if (used_.contains(&sweep) || is_for_cases(sweep) || std::ranges::any_of(named_, has_it)) continue;
      fail(KILN_INVALID_ARGUMENT, "no recorded call{} has a size named {}, so there is nothing to widen",
           sweep.module.empty() ? "" : " of " + sweep.module, sweep.name);
    }
    for (const auto& [module, passed_over] : passed_over_) passed_over.warn_of(module);
  }

 private:
  bool is_for_cases(const Sweep& sweep) const { return !named_.empty() && sweep.values.size() == 1; }

  std::vector<const Sweep*> sweeps_for(const Module& module, const Assignments& call) {
    const Sweeps of_module(module, sweeps_);
    std::vector<const Sweep*> sweeps = of_module.varied;
    for (const Sweep& sweep : sweeps_) {
      const std::string* value = assigned(of_module.fixed, sweep.name);
      if (!is_for_cases(sweep) && sweep.is_for(module) && value != nullptr &&
          sweep.values == std::vector{*value})
        sweeps.push_back(&sweep);
    }
    std::erase_if(sweeps, [&](const Sweep* sweep) { return !is_size_in(module, call, sweep->name); });
    used_.insert(sweeps.begin(), sweeps.end());
    // Each would multiply the combinations for nothing.
    std::erase_if(sweeps, [&](const Sweep* sweep) {
      return sweep->has_range &&
             cannot_decide(module, sweep->name, !runtime_.services().tuned.all_rows(module).empty());
    });
    return sweeps;
  }

  Runtime& runtime_;
  std::vector<std::string> named_;
  std::vector<Sweep> sweeps_;
  std::set<const Sweep*> used_;
  std::set<std::string> seen_;
  std::map<std::string, PassedOver> passed_over_;
};

}  // namespace

std::vector<Operator*> operators_of(Runtime& runtime, const CallSet& calls) {
  if (calls.modules.empty() && !calls.overrides.empty() && !calls.traces.empty())
    fail(KILN_INVALID_ARGUMENT,
         "--variant and --param change a module's cases, not a trace; name the module");
  std::vector<std::string> names = calls.modules;
  if (names.empty() && calls.traces.empty()) {
    const Registry::Survey survey = runtime.modules().survey();
    if (!survey.problems.empty()) throw Error(KILN_INVALID_CONFIG, join(survey.problems, "\n"));
    for (const Module* module : survey.modules) names.push_back(module->name);
  }
  for (const Sweep& sweep : sweeps_in(calls.settings)) {
    if (sweep.module.empty()) continue;
    runtime.modules().find(sweep.module);
    if (calls.traces.empty() && std::ranges::count(names, sweep.module) == 0)
      fail(KILN_INVALID_ARGUMENT, "{}.{} is for a module that is not named", sweep.module, sweep.name);
  }
  std::vector<Operator*> operators;
  for (const std::string& name : names) {
    if (Operator* op = operator_for(runtime, name, calls.overrides, calls.generic)) {
      operators.push_back(op);
    } else if (!calls.modules.empty()) {
      warn("{} is left out, since it has no generic form", name);
    }
  }
  return operators;
}

void for_each_case(Operator& op, const CallSet& calls, const CallVisitor& visit) {
  const std::vector<Sweep> all = sweeps_in(calls.settings);
  Sweeps sweeps(op.module(), all);
  // A range may be meant for the traces alone.
  const std::vector<std::string> symbols = op.module().symbols();
  if (!calls.traces.empty())
    std::erase_if(sweeps.varied,
                  [&](const Sweep* sweep) { return std::ranges::count(symbols, sweep->name) == 0; });
  Assignments first = sweeps.fixed;
  for (const Sweep* sweep : sweeps.varied) first.emplace_back(sweep->name, sweep->values.front());
  PassedOver passed_over;
  for (const Assignments& call : cases_of(op.module(), first))
    passed_over.add(for_each_combination(
        sweeps.varied, [&](const Assignments& swept) { visit(op, overridden(call, swept), swept); }));
  passed_over.warn_of(op.module().name);
}

std::size_t for_each_traced_call(Runtime& runtime, const CallSet& calls, const CallVisitor& visit) {
  Widener widener(runtime, calls);
  std::size_t torn_lines = 0;
  for (const std::string& path : calls.traces) {
    torn_lines += read_trace(path, [&](const TracedCall& traced) {
      // A call that names its kernel takes no stand-in.
      Operator* op = calls.generic && !traced.overrides.empty()
                         ? nullptr
                         : operator_for(runtime, traced.module, traced.overrides, calls.generic);
      if (op == nullptr) return;
      const auto visit_alignments = [&](const Assignments& call, const Assignments& swept) {
        for_each_alignment(call, [&](const Assignments& aligned) { return visit(*op, aligned, swept); });
      };
      visit_alignments(traced.call, {});
      widener.widen(op->module(), traced, visit_alignments);
    });
  }
  if (!calls.traces.empty()) widener.finish();
  return torn_lines;
}

void warm_up(Runtime& runtime, const CallSet& calls, Device& device) {
  std::size_t count = 0;
  std::function<void(Operator&, Operator::Args, Selection&)> prepare = [&](Operator& op, Operator::Args args,
                                                                           Selection& selection) {
    const Plan& plan = op.prepare_own_in_background(args);
    selection.push_back(&plan);
    op.for_each_inner_call(args, plan, [&](Operator& callee, Operator::Args inner) {
      if (Operator* next = calls.generic ? operator_for(runtime, callee.module().name, {}, true) : &callee)
        prepare(*next, inner, selection);
    });
  };
  const CallVisitor visit = [&](Operator& op, const Assignments& call, const Assignments&) {
    if (++count % 1024 == 0 && is_interrupted()) fail_interrupted();
    Selection selection;
    prepare(op, PlaceholderCall(op.module(), call, device.facts().id).args(), selection);
    return selection;
  };
  for (Operator* op : operators_of(runtime, calls)) {
    const auto serves = [&](const Variant& variant) { return variant.serves(device.facts().target); };
    if (std::ranges::any_of(op->module().variants, serves)) for_each_case(*op, calls, visit);
  }
  for_each_traced_call(runtime, calls, visit);
}

}  // namespace kiln::core
