#include "tools/cli/tune_output.hpp"
#include "runtime/base/new_file.hpp"
#include "tools/cli/output.hpp"
#include "tools/common/warn.hpp"
#include "tools/report/page.hpp"

namespace kiln::core {
namespace {

using enum Tuning::Status;

constexpr auto kStatusNames = std::to_array<std::string_view>({"tuned", "kept", "empty", "failed"});

Report typed(const std::string& text) {
  if (const auto number = parse_number<std::int64_t>(text)) return *number;
  return text == "true" || text == "false" ? Report(text == "true") : Report(text);
}

// A fault in a kernel that runs untuned, or in any candidate, is a bug that its author should hear of.
void warn_of_faults(const Tuning& tuning) {
  const auto is_broken = [](const Trial& trial) { return trial.outcome >= Trial::Outcome::kFailed; };
  auto example = std::ranges::find(tuning.trials, tuning.untuned, &Trial::choice);
  const bool is_default = example != tuning.trials.end() && !example->is_timed();
  if (!is_default) example = std::ranges::find_if(tuning.trials, is_broken);
  if (tuning.status != kTuned || example == tuning.trials.end()) return;
  const auto others = std::ranges::count_if(tuning.trials, is_broken) - (is_broken(*example) ? 1 : 0);
  warn("{}: dropped {}{} ({}){}: {}", describe(tuning.shape->facts), is_default ? "the default, " : "",
       example->choice.describe(), example->outcome_name(),
       others > 0 ? fmt::format(" and {} more", others) : "", example->detail);
  if (std::ranges::count_if(tuning.trials, &Trial::is_timed) == 1 &&
      example->outcome == Trial::Outcome::kWrong)
    warn("no other candidate agrees with {}, which may be the one at fault", tuning.row.choice.describe());
}

Report summary_of(const Tuning& tuning, bool with_trials) {
  const TunedRow& row = tuning.row;
  Report shape = Report::object();
  for (const auto& [name, text] : tuning.shape->facts) shape[name] = typed(text);
  Report summary{{"shape", shape},
                 {"device", tuning.device->name},
                 {"status", kStatusNames[static_cast<std::size_t>(tuning.status)]},
                 {"variant", row.choice.variant},
                 {"params", row.choice.params},
                 {"us", if_known(row.us)},
                 {"default_us", if_known(row.default_us)},
                 {"gain", if_known(row.us > 0 ? row.default_us / row.us : 0)},
                 {"candidates", tuning.candidates},
                 {"tried", tuning.trials.size()},
                 {"resumed", tuning.resumed},
                 {"seconds", tuning.seconds}};
  if (tuning.status == kFailed) summary["problem"] = tuning.problem;
  if (with_trials) summary["trials"] = tuning.trials;
  return summary;
}

Findings findings_of(const Module& module, const KindOfDevice& kind) {
  Findings findings{describe_kind(*kind.devices.front()), kind.roofline};
  for (const Tuning& tuning : kind.tunings) {
    const PackedCall call(module, tuning.shape->calls().front());
    findings.shapes.push_back({describe(tuning.shape->facts),
                               static_cast<double>(call.bytes),
                               call.flops,
                               {.choice = tuning.row.choice,
                                .us = tuning.row.us,
                                .detail = tuning.status == kEmpty ? "nothing to compute" : tuning.problem},
                               {.choice = tuning.untuned, .us = tuning.row.default_us},
                               tuning.trials});
  }
  return findings;
}

}  // namespace

// A shape at a time, since a list may be long.
void print_shapes(const ShapeList& list, const std::vector<const Shape*>& shapes, bool as_json) {
  for (const char* before = "[\n  "; const Shape* shape : shapes) {
    Report stated = Report::object();
    for (const auto& [name, text] : shape->facts) {
      if (list.was_stated(name)) stated[name] = typed(text);
    }
    fmt::print("{}",
               as_json ? std::exchange(before, ",\n  ") + stated.dump() : describe(shape->facts) + '\n');
  }
  if (as_json) fmt::print("{}]\n", shapes.empty() ? "[" : "\n");
}

int report_tunings(Runtime& runtime, const Module& module, const std::deque<KindOfDevice>& kinds,
                   const Invocation& invocation) {
  Report rows = Report::array();
  std::vector<Findings> findings;
  int status = 0;
  int kept = 0;
  for (const KindOfDevice& kind : kinds) {
    for (const Tuning& tuning : kind.tunings) {
      rows.push_back(summary_of(tuning, invocation.json));
      warn_of_faults(tuning);
      kept += tuning.status == kKept ? 1 : 0;
      const auto is_named = [&](const Trial& trial) { return trial.choice.variant == invocation.variant; };
      if (tuning.status == kTuned && !invocation.variant.empty() &&
          std::ranges::none_of(tuning.trials, is_named))
        warn("{} was not tried on {}; `kiln explain` says whether it can run that", invocation.variant,
             describe(tuning.shape->facts));
      if (tuning.status != kFailed) continue;
      invocation.report_failure(fmt::format("cannot tune {} on {}: {}", describe(tuning.shape->facts),
                                            tuning.device->name, tuning.problem));
      status = kExitFailed;
    }
    if (!invocation.report.empty()) findings.push_back(findings_of(module, kind));
  }
  if (!invocation.report.empty())
    write_file_atomically(invocation.report, report_page("Tuning of " + module.name, findings));
  if (invocation.json) {
    print_json({{"module", module.name},
                {"table", invocation.output},
                {"compiles", runtime.store().stats().compiles},
                {"results", rows}});
    return status;
  }
  print_table(rows, {"shape", "device", "status", "tried", "variant", "params", "us", "default_us", "gain"});
  if (kept > 0) fmt::print("{} had a row already; --retune tunes them again.\n", kept);
  if (!invocation.whole_output.empty()) return status;
  fmt::print("{}\n", invocation.output.empty() ? "Nothing was saved: name a table with -o."
                                               : "To use it, set KILN_TUNED=" + invocation.output);
  return status;
}

}  // namespace kiln::core
