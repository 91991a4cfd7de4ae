// kiln bench MODULE
#include "runtime/base/error.hpp"
#include "runtime/base/new_file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/tables/call_shape.hpp"
#include "runtime/tune/space.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"
#include "tools/common/time_collectives.hpp"
#include "tools/report/page.hpp"

namespace kiln::core {
namespace {

// The time to read the call's largest input once.
double floor_seconds(const Probes& probes, const PackedCall& call, const Rotation& rotation) {
  std::pair<std::size_t, std::size_t> largest;  // its bytes and its position
  for (const auto& [position, layout] : call.layouts) {
    if (call.module.args[position].kind != Argument::Kind::kOut)
      largest = std::max(largest, {layout.bytes(), position});
  }
  return probes.read_seconds(rotation, largest.second, largest.first);
}

// Beside what was timed already, each variant as it runs untuned.
void add_rivals(Runtime& runtime, const PackedCall& call, const Destination& here, const Rotation& rotation,
                Findings::OfShape& found) {
  found.trials = {found.chosen};
  for (const Overrides& choice : eligible_variants(call.module, here, call.frame, VendorLibraries::kAtHand)) {
    if (choice == found.chosen.choice) continue;
    Operator& op = runtime.open(call.module.name, choice);
    op.stop_recording();
    try {
      found.trials.push_back({choice, Trial::Outcome::kTimed, 1e6 * rotation.timer_for(op).median_seconds()});
    } catch (const Error& error) {
      if (error.status() == KILN_DEVICE_ERROR) throw;
      found.trials.push_back(
          {choice, error.status() == KILN_INVALID_ARGUMENT ? Trial::Outcome::kUnfit : Trial::Outcome::kFailed,
           0, error.what()});
    }
  }
  found.untuned =
      *std::ranges::find(found.trials, default_choice(call.module, here, call.frame), &Trial::choice);
}

}  // namespace

int run_bench(Runtime& runtime, const Invocation& invocation) {
  if (CollectiveBench::can_time(invocation.module)) return run_bench_collective(runtime, invocation);
  Operator& op = runtime.open(invocation.module, invocation.overrides());
  check_runs_alone(op.module());
  if (invocation.ranks > 0)
    fail(KILN_INVALID_ARGUMENT, "--ranks is for collectives, and {} is none", invocation.module);
  invocation.protect(split(runtime.settings().tuned.value, ':'));
  invocation.check_report();
  invocation.warn_of_layouts(op.module());
  Device& device = device_named(invocation.device);
  const DeviceFacts& facts = device.facts();
  const Destination here = Destination::of(facts);
  const Probes probes(runtime, device);
  Findings findings{describe_kind(facts), {}};
  Report rows = Report::array();
  for (const Assignments& assignments : cases_of(op.module(), invocation.assignments())) {
    const PackedCall call(op.module(), assignments);
    RandomInputs inputs(device);
    const Rotation rotation(call, device, inputs);
    const double seconds = rotation.timer_for(op).median_seconds();
    const double floor = floor_seconds(probes, call, rotation);
    const Overrides choice = choice_of(op.choose(rotation.copies().front().args(), here).plan);
    const auto bytes = static_cast<double>(call.bytes);
    rows.push_back({{"case", as_object(assignments)},
                    {"variant", choice.variant},
                    {"params", choice.params},
                    {"us", seconds * 1e6},
                    {"gb_per_s", bytes / seconds / 1e9},
                    {"tflops", if_known(call.flops / seconds / 1e12)},
                    {"floor_us", if_known(floor * 1e6)},
                    {"over_floor", if_known(floor > 0 ? seconds / floor : 0)}});
    if (invocation.report.empty()) continue;
    findings.shapes.push_back(
        {describe(assignments), bytes, call.flops, {choice, Trial::Outcome::kTimed, seconds * 1e6}});
    add_rivals(runtime, call, here, rotation, findings.shapes.back());
  }
  if (!invocation.report.empty()) {
    findings.roofline = probes.roofline();
    write_file_atomically(invocation.report, report_page("Benchmark of " + op.module().name, {findings}));
  }
  if (invocation.json) {
    print_json(
        {{"module", op.module().name}, {"device", facts.name}, {"model", facts.model}, {"results", rows}});
    return 0;
  }
  fmt::print("{} on {} ({})\n", op.module().name, facts.name, facts.model);
  print_table(rows, {"case", "variant", "params", "us", "gb_per_s", "tflops", "floor_us", "over_floor"});
  return 0;
}

}  // namespace kiln::core
