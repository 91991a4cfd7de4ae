// kiln tune MODULE [--shapes CSV] [--trace F] [-o CSV]
#include "runtime/base/cores.hpp"
#include "runtime/base/csv.hpp"
#include "runtime/base/new_file.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"
#include "tools/common/termination.hpp"
#include "tools/report/page.hpp"
#include "tools/tune/campaign.hpp"
#include "tools/tune/space.hpp"

namespace kiln::core {
namespace {

using enum Tuning::Status;

constexpr auto kStatusNames = std::to_array<std::string_view>({"tuned", "kept", "empty", "failed"});

ShapeList read_shapes(const Module& module, const Invocation& invocation) {
  check_runs_alone(module);
  ShapeList list(module, invocation.assignments());
  for (const std::string& path : invocation.shape_lists) list.add_csv(CsvReader::read_bytes(path), path);
  for (const std::string& path : invocation.traces) list.add_trace(path);
  if (invocation.shape_lists.empty() && invocation.traces.empty()) list.add_cases();
  return list;
}

// A fixed time, and so many runs at the rate of the memory or the arithmetic. The first two are a
// least-squares fit to the tuning of gemm on an H200.
std::vector<WorkItem> work_in(const ShapeList& list, const Module& module, const Budget& budget) {
  constexpr double kSecondsACall = 0.79, kRunsOfACall = 220, kBytesASecond = 2.5e12, kFlopsASecond = 5e14;
  FieldHasher sources;
  for (const Variant& variant : module.variants)
    sources.add(variant.is_library() ? "" : module.sources.read(variant.source).value_or(""));
  const std::string of_sources = sources.digest().hex();
  std::vector<WorkItem> work;
  for (const Shape& shape : list.shapes()) {
    const double run =
        std::max(static_cast<double>(shape.bytes) / kBytesASecond, shape.flops / kFlopsASecond);
    WorkItem& item = work.emplace_back(WorkItem{of_sources, 0});
    for (const Assignments& call : shape.calls()) {
      item.name += ' ' + describe(call);
      item.seconds = std::min(item.seconds + kSecondsACall + (kRunsOfACall * run), budget.seconds());
    }
  }
  return work;
}

Report typed(const std::string& text) {
  if (const auto number = parse_number<std::int64_t>(text)) return *number;
  return text == "true" || text == "false" ? Report(text == "true") : Report(text);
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

std::vector<const DeviceFacts*> devices_for(const Invocation& invocation) {
  std::vector<const DeviceFacts*> devices;
  for (const std::string& name : invocation.devices) {
    if (const DeviceFacts* named = &device_named(trimmed(name)).facts();
        std::ranges::count(devices, named) == 0)
      devices.push_back(named);
  }
  for (const BackendEntry& backend : backends()) {
    if (!invocation.devices.empty() || backend.backend == Backend::kCpu) continue;
    for (const Device* gpu : backend.discover().devices) devices.push_back(&gpu->facts());
  }
  if (devices.empty()) devices.push_back(&device_named("cpu").facts());
  return devices;
}

void check_outputs(const Invocation& invocation) {
  invocation.protect(invocation.traces);
  invocation.protect(invocation.shape_lists);
  if (invocation.report.empty()) return;
  check_writable(invocation.report);
  const fs::path report = fs::weakly_canonical(fs::absolute(invocation.report));
  for (const std::string& other : {invocation.output, Results::journal_path(invocation.output)}) {
    if (!invocation.output.empty() && report == fs::weakly_canonical(fs::absolute(other)))
      fail(KILN_INVALID_ARGUMENT, "the report would take the place of {}; name another", other);
  }
}

void warn_of_blank_inputs(const Module& module) {
  for (const Argument& argument : module.args) {
    if (!argument.is_tensor() || argument.kind == Argument::Kind::kOut ||
        argument.random.kind != Distribution::Kind::kUnstated)
      continue;
    if (std::ranges::all_of(module.types_of(argument), &DType::is_float)) continue;
    fmt::print(
        stderr,
        "kiln: integers in '{}' will be zeros, which is a weak check; give it a `random` in the config\n",
        argument.name);
  }
}

// A fault in a kernel that runs untuned, or in any candidate, is a bug that its author should hear of.
void warn_of_faults(const Tuning& tuning) {
  const auto is_broken = [](const Trial& trial) { return trial.outcome >= Trial::Outcome::kFailed; };
  auto example = std::ranges::find(tuning.trials, tuning.untuned, &Trial::choice);
  const bool is_default = example != tuning.trials.end() && !example->is_timed();
  if (!is_default) example = std::ranges::find_if(tuning.trials, is_broken);
  if (tuning.status != kTuned || example == tuning.trials.end()) return;
  const auto others = std::ranges::count_if(tuning.trials, is_broken) - (is_broken(*example) ? 1 : 0);
  fmt::print(stderr, "kiln: {}: dropped {}{} ({}){}: {}\n", describe(tuning.shape->facts),
             is_default ? "the default, " : "", example->choice.describe(), example->outcome_name(),
             others > 0 ? fmt::format(" and {} more", others) : "", example->detail);
  if (std::ranges::count_if(tuning.trials, &Trial::is_timed) == 1 &&
      example->outcome == Trial::Outcome::kWrong)
    fmt::print(stderr, "kiln: no other candidate agrees with {}, which may be the one at fault\n",
               tuning.row.choice.describe());
}

void warn_of_idle_options(const Module& module, const Invocation& invocation) {
  for (const auto& [name, text] : invocation.assignments()) {
    if (name.starts_with("alignment(") || find_named(module.strides, name) != nullptr)
      fmt::print(stderr,
                 "kiln: {} is ignored: a row is for any layout, and is timed on packed, aligned tensors\n",
                 name);
  }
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
  Findings findings{describe_kind(*kind.devices.front()), kind.ceilings};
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

int conclude(Runtime& runtime, const Module& module, const std::deque<KindOfDevice>& kinds,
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
        fmt::print(stderr, "kiln: {} was not tried on {}; `kiln explain` says whether it can run that\n",
                   invocation.variant, describe(tuning.shape->facts));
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

}  // namespace

std::vector<WorkItem> tuning_work(Runtime& runtime, const Invocation& invocation) {
  const Module& module = runtime.modules().find(invocation.module);
  return work_in(read_shapes(module, invocation), module, Budget(invocation.budget));
}

int run_tune(Runtime& runtime, const Invocation& invocation) {
  catch_termination();
  if (invocation.module.empty()) fail(KILN_INVALID_ARGUMENT, "name a module to tune; see --help");
  const Module& module = runtime.modules().find(invocation.module);
  const Pins pinned{invocation.overrides(), invocation.no_libraries};
  check_pins(module, pinned);
  const Budget budget(invocation.budget);
  const double timeout = invocation.timeout.empty() ? 0 : parse_duration(invocation.timeout, "--timeout");
  if (!invocation.timeout.empty() && timeout == 0)
    fail(KILN_INVALID_ARGUMENT, "--timeout must be more than 0");
  const Shard shard = invocation.shard();
  const ShapeList list = read_shapes(module, invocation);
  if (const auto& ignored = list.ignored_columns(); !ignored.empty())
    fmt::print(stderr, "kiln: these columns mean nothing to {}, and are ignored: {}\n", module.name,
               join({ignored.begin(), ignored.end()}));
  std::vector<const Shape*> shapes;
  for (const std::size_t item : shard.items_in(work_in(list, module, budget)))
    shapes.push_back(&list.shapes()[item]);
  if (invocation.dry_run) {
    print_shapes(list, shapes, invocation.json);
    return 0;
  }
  if (list.shapes().empty())
    fmt::print(stderr, "kiln: there are no shapes for {} in what was given\n", module.name);
  check_outputs(invocation);
  warn_of_blank_inputs(module);
  warn_of_idle_options(module, invocation);
  std::deque<KindOfDevice> kinds = kinds_among(devices_for(invocation));
  Results results(module, invocation.output, invocation.whole_output);
  const LastAct save([&] { results.save(); });
  {
    Progress progress("tuning", shapes.size() * kinds.size(), invocation.on_progress);
    Campaign campaign{runtime,
                      module,
                      pinned,
                      budget,
                      invocation.seed,
                      invocation.retune,
                      invocation.jobs != 0 ? invocation.jobs : cores(),
                      results,
                      progress};
    tune_on_all(campaign, shapes, kinds, timeout, !invocation.report.empty());
  }
  return conclude(runtime, module, kinds, invocation);
}

int run_judge(Runtime& runtime, const Invocation& invocation) {
  serve_as_judge(runtime, device_named(invocation.device));
  return 0;
}

}  // namespace kiln::core
