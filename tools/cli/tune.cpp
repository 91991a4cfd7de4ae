// kiln tune MODULE [--shapes CSV] [--trace F] [-o CSV]
#include "runtime/base/csv.hpp"
#include "runtime/tune/space.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/tune_output.hpp"
#include "tools/common/progress.hpp"
#include "tools/common/termination.hpp"
#include "tools/common/warn.hpp"

namespace kiln::core {
namespace {

ShapeList read_shapes(const Module& module, const Invocation& invocation) {
  check_runs_alone(module);
  ShapeList list(module, invocation.assignments());
  for (const std::string& path : invocation.shape_lists) list.add_csv(CsvReader::read_bytes(path), path);
  for (const std::string& path : invocation.traces) list.add_trace(path);
  if (invocation.shape_lists.empty() && invocation.traces.empty()) list.add_cases();
  warn_of_each(list.notes());
  return list;
}

// A fixed time, and so many runs at the rate of the memory or the arithmetic. The first two are a
// least-squares fit to the tuning of gemm on an H200.
std::vector<WorkItem> work_in(const ShapeList& list, const Module& module, const Budget& budget) {
  constexpr double kSecondsACall = 0.79, kRunsOfACall = 220, kBytesASecond = 2.5e12, kFlopsASecond = 5e14;
  FieldHasher sources;
  for (const Variant& variant : module.variants)
    sources.add(variant.has_source() ? variant.sources.read(variant.source).value_or("") : "");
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
  const fs::path report = fs::weakly_canonical(fs::absolute(invocation.report));
  for (const std::string& other : {invocation.output, Results::journal_path(invocation.output)}) {
    if (!invocation.output.empty() && report == fs::weakly_canonical(fs::absolute(other)))
      fail(KILN_INVALID_ARGUMENT, "the report would take the place of {}; name another", other);
  }
  invocation.check_report();
}

void warn_of_blank_inputs(const Module& module) {
  for (const Argument& argument : module.args) {
    if (!argument.is_tensor() || argument.kind == Argument::Kind::kOut ||
        argument.random.kind != Distribution::Kind::kUnstated)
      continue;
    if (std::ranges::all_of(module.types_of(argument), &DType::is_float)) continue;
    warn("integers in '{}' will be zeros, which is a weak check; give it a `random` in the config",
         argument.name);
  }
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
  const double timeout = invocation.timeout_seconds();
  const Shard shard = invocation.shard();
  const ShapeList list = read_shapes(module, invocation);
  std::vector<const Shape*> shapes;
  for (const std::size_t item : shard.items_in(work_in(list, module, budget)))
    shapes.push_back(&list.shapes()[item]);
  if (invocation.dry_run) {
    print_shapes(list, shapes, invocation.json);
    return 0;
  }
  if (list.shapes().empty()) warn("there are no shapes for {} in what was given", module.name);
  check_outputs(invocation);
  warn_of_blank_inputs(module);
  invocation.warn_of_layouts(module);
  std::deque<KindOfDevice> kinds = kinds_among(devices_for(invocation));
  Results results(module, runtime.modules(), invocation.output, invocation.whole_output);
  warn_of_each(results.notes());
  const LastAct save([&] { results.save(); });
  {
    Progress progress("tuning", shapes.size() * kinds.size(), invocation.on_progress);
    TuningRun run{runtime,
                  module,
                  pinned,
                  budget,
                  invocation.seed,
                  invocation.retune,
                  invocation.compiles_at_once(),
                  results,
                  [&](double shapes_done, bool were_skipped) {
                    were_skipped ? progress.skip(shapes_done) : progress.advance(shapes_done);
                  }};
    tune_on_all(run, shapes, kinds, timeout, !invocation.report.empty());
  }
  return report_tunings(runtime, module, kinds, invocation);
}

}  // namespace kiln::core
