// kiln tune MODULE [--shapes CSV] [--trace F] [-o CSV]
#include "runtime/base/new_file.hpp"
#include "runtime/tune/job.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"
#include "tools/common/progress.hpp"
#include "tools/common/termination.hpp"
#include "tools/report/page.hpp"

namespace kiln::core {
namespace {

TuningOptions tuning_in(const Invocation& given) {
  return {.module = given.module,
          .settings = given.assignments(),
          .shape_lists = given.shape_lists,
          .traces = given.traces,
          .pins = {given.overrides(), given.no_libraries},
          .devices = given.devices,
          .budget = given.budget,
          .timeout_seconds = given.timeout_seconds(),
          .seed = given.seed,
          .retune = given.retune,
          .table = given.output,
          .whole_table = given.whole_output,
          .shard = given.shard(),
          .jobs = given.compiles_at_once(),
          .measures_roofline = !given.report.empty()};
}

void check_outputs(const Invocation& invocation) {
  invocation.protect(invocation.traces);
  invocation.protect(invocation.shape_lists);
  if (invocation.report.empty()) return;
  const fs::path report = fs::weakly_canonical(fs::absolute(invocation.report));
  for (const std::string& other : {invocation.output, Results::journal_path(invocation.output)}) {
    if (!invocation.output.empty() && report == fs::weakly_canonical(fs::absolute(other)))
      fail(KILN_INVALID_ARGUMENT, "the report would take the place of {}; name another", other);
  }
  invocation.check_report();
}

Findings findings_of(const Module& module, const KindOfDevice& kind) {
  Findings findings{describe_kind(*kind.devices.front()), kind.roofline};
  for (const Tuning& tuning : kind.tunings) {
    const PackedCall call(module, tuning.shape->calls().front());
    findings.shapes.push_back(
        {describe(tuning.shape->facts),
         static_cast<double>(call.bytes),
         call.flops,
         {.choice = tuning.row.choice,
          .us = tuning.row.us,
          .detail = tuning.status == Tuning::Status::kEmpty ? "nothing to compute" : tuning.problem},
         {.choice = tuning.untuned, .us = tuning.row.default_us},
         tuning.trials});
  }
  return findings;
}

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

void print_results(const TuningJob& job, const Invocation& invocation) {
  const Report report = job.report(/*with_trials=*/invocation.json);
  if (invocation.json) return print_json(report);
  const Report& rows = report["results"];
  print_table(rows, {"shape", "device", "status", "tried", "variant", "params", "us", "default_us", "gain"});
  if (const auto kept =
          std::ranges::count_if(rows, [](const Report& row) { return row["status"] == "kept"; });
      kept > 0)
    fmt::print("{} had a row already; --retune tunes them again.\n", kept);
  if (!invocation.whole_output.empty()) return;
  fmt::print("{}\n", invocation.output.empty() ? "Nothing was saved: name a table with -o."
                                               : "To use it, set KILN_TUNED=" + invocation.output);
}

}  // namespace

std::vector<WorkItem> tuning_work(Runtime& runtime, const Invocation& invocation) {
  return TuningJob(runtime, tuning_in(invocation)).work();
}

int run_tune(Runtime& runtime, const Invocation& invocation) {
  catch_termination();
  if (invocation.module.empty()) fail(KILN_INVALID_ARGUMENT, "name a module to tune; see --help");
  TuningJob job(runtime, tuning_in(invocation));
  if (invocation.dry_run) {
    print_shapes(job.list(), job.shapes(), invocation.json);
    return 0;
  }
  check_outputs(invocation);
  invocation.warn_of_layouts(job.module());
  const LastAct save([&results = job.open()] { results.save(); });
  {
    Progress progress("tuning", invocation.on_progress);
    job.run(progress);
  }
  const std::vector<std::string> failures = job.failures();
  for (const std::string& failure : failures) invocation.report_failure(failure);
  if (!invocation.report.empty()) {
    std::vector<Findings> findings;
    for (const KindOfDevice& kind : job.kinds()) findings.push_back(findings_of(job.module(), kind));
    write_file_atomically(invocation.report, report_page("Tuning of " + job.module().name, findings));
  }
  print_results(job, invocation);
  return failures.empty() ? 0 : kExitFailed;
}

}  // namespace kiln::core
