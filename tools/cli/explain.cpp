// kiln explain MODULE [--set NAME=VALUE]...
#include "runtime/base/text.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/dispatch/problem.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace kiln::core {
namespace {

// In the order of buckets_of.
constexpr auto kMatches =
    std::to_array<std::string_view>({"the exact shape", "the next multiple", "the next power of two"});

class Explanation {
 public:
  Explanation(Operator& op, const Destination& destination, Operator::Args args)
      : module_(op.module()), reader_(module_), overrides_(op.overrides()), destination_(destination) {
    bind_call(module_, args, call_);
    try {
      const auto [plan, row] = op.choose(args, destination);
      choice_ = choice_of(plan);
      row_ = row;
    } catch (const Error&) {
      choice_ = {};  // each variant will say why
    }
  }

  Report report(const std::vector<const TunedRow*>& rows) const {
    Report report{{"module", module_.name},
                  {"target", destination_.target.name},
                  {"multiprocessors", destination_.multiprocessors},
                  {"call", as_object(CallShape(module_).describe(call_))},
                  {"variant", choice_.variant.empty() ? Report() : Report(choice_.variant)},
                  {"params", choice_.params},
                  {"chosen_by", row_ != nullptr      ? "row"
                                : overrides_.empty() ? "default"
                                                     : "caller"},
                  {"row", row_ != nullptr ? Report(row_->place) : Report()},
                  {"variants", Report::array()},
                  {"rows", Report::array()}};
    for (const Variant& variant : module_.variants)
      report["variants"].push_back({{"variant", variant.name}, {"verdict", verdict_on(variant)}});
    for (const TunedRow* row : rows) {
      if (const std::string verdict = verdict_on(*row); !verdict.empty())
        report["rows"].push_back({{"row", row->place},
                                  {"shape", describe(row->shape)},
                                  {"choice", row->choice.describe()},
                                  {"verdict", verdict}});
    }
    report["rows_for_other_shapes"] = rows.size() - report["rows"].size();
    return report;
  }

 private:
  std::string verdict_on(const Variant& variant) const try {
    if (variant.name == choice_.variant) return "chosen";
    if (!overrides_.variant.empty() && overrides_.variant != variant.name) return "--variant names another";
    std::string reason = why_not(module_, {variant.name, overrides_.params}, destination_.target, call_,
                                 destination_.multiprocessors);
    if (!reason.empty()) return reason;
    if (row_ == nullptr && variant.is_library()) return "it could run, if a tuned row named it";
    if (row_ == nullptr && variant.cost.expr && module_.variant_named(choice_.variant).cost.expr) {
      const auto cost = [&](const Overrides& choice) {
        return cost_of(module_, choice, destination_.target, destination_.multiprocessors, call_).value_or(0);
      };
      if (const std::int64_t own = cost({variant.name, overrides_.params}); own > cost(choice_))
        return fmt::format("it could run, but costs {} against {}", own, cost(choice_));
    }
    if (row_ == nullptr && &variant < &module_.variant_named(choice_.variant))
      return fmt::format("it could run, but is preferred only where `{}`", variant.preferred.text);
    return row_ != nullptr ? "it could run, but the tuned row names another"
                           : fmt::format("it could run, but {} comes first", choice_.variant);
  } catch (const Error& error) {
    return error.what();
  }

  // Its place among the sizes whose rows may serve the call; past their end if it is none.
  std::size_t closeness_of(const Frame& rows_call) const {
    std::size_t closeness = 0;
    for (std::size_t i = 0; i < module_.dimensions.size(); ++i) {
      const Slot slot = module_.dimensions[i].slot;
      if (std::ranges::count(module_.row_slots, slot) == 0) continue;
      const auto buckets = buckets_of(call_[slot]);
      if (i == module_.bucket_dimension) {
        closeness = std::ranges::find(buckets, rows_call[slot]) - buckets.begin();
      } else if (rows_call[slot] != call_[slot]) {
        return kMatches.size();
      }
    }
    return closeness;
  }

  // Empty for a row on another shape.
  std::string verdict_on(const TunedRow& row) const try {
    Frame rows_call;
    const TunedShape shape = reader_.shape_of(row, rows_call);
    const std::size_t closeness = closeness_of(rows_call);
    if (closeness == kMatches.size()) return {};
    if (row_ != nullptr && row.place == row_->place)
      return fmt::format("chosen, for {}", kMatches[closeness]);
    if (!row.is_for(destination_.target, destination_.multiprocessors)) {
      return fmt::format("it is for {} with {} multiprocessors", row.target.name,
                         row.multiprocessors != 0 ? std::to_string(row.multiprocessors) : "any number of");
    }
    if (shape.key != module_.key_of(call_)) return "its types or compiled-in values differ";
    if (!shape.conditions_hold(call_)) return "its scalars or optional tensors differ";
    reader_.choice_from(row, destination_.target);
    if (!overrides_.empty()) return "--variant and --param overrule every row";
    if (const std::string reason =
            why_not(module_, row.choice, destination_.target, call_, destination_.multiprocessors);
        !reason.empty() || row_ == nullptr)
      return "it cannot run this call: " + reason;
    Frame winners_call;
    reader_.shape_of(*row_, winners_call);
    return row_->place + (closeness_of(winners_call) < closeness ? " is for a nearer size" : " comes first");
  } catch (const Error& error) {
    return fmt::format("stale: {}", error.what());
  }

  const Module& module_;
  RowReader reader_;
  const Overrides& overrides_;
  const Destination& destination_;
  Frame call_{};
  Overrides choice_;
  const TunedRow* row_ = nullptr;
};

void print_for_people(const Report& report) {
  fmt::print("{} with {}, on {}", plain_text(report["module"]), plain_text(report["call"]),
             plain_text(report["target"]));
  if (report["multiprocessors"] != 0)
    fmt::print(" with {} multiprocessors", plain_text(report["multiprocessors"]));
  if (report["variant"].is_null()) {
    fmt::print("\nhas no variant that can run it.\n\n");
  } else {
    const std::string by = !report["row"].is_null()           ? "the row " + plain_text(report["row"])
                           : report["chosen_by"] == "default" ? "default"
                                                              : "your choice";
    fmt::print("\nruns {}, by {}.\n\n",
               trimmed(plain_text(report["variant"]) + ' ' + plain_text(report["params"])), by);
  }
  print_table(report["variants"], {"variant", "verdict"});
  fmt::print("\n");
  if (!report["rows"].empty()) print_table(report["rows"], {"row", "shape", "choice", "verdict"});
  fmt::print("{}Rows for other shapes: {}.\n",
             report["rows"].empty() ? "No tuned row is for this shape or its buckets. " : "",
             plain_text(report["rows_for_other_shapes"]));
}

}  // namespace

int run_explain(Runtime& runtime, const Invocation& invocation) {
  Operator& op = runtime.open(invocation.module, invocation.overrides());
  const Module& module = op.module();
  const Destination destination = invocation.destination_for(op);
  const Report report =
      Explanation(op, destination, PlaceholderCall(module, invocation.first_case_of(module)).args())
          .report(runtime.services().tuned.all_rows(module));
  invocation.json ? print_json(report) : print_for_people(report);
  return report["variant"].is_null() ? kExitFailed : 0;
}

}  // namespace kiln::core
