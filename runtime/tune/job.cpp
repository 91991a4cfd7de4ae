#include "runtime/tune/job.hpp"

#include "runtime/base/csv.hpp"
#include "runtime/base/warn.hpp"

namespace kiln::core {
namespace {

constexpr auto kStatusNames = std::to_array<std::string_view>({"tuned", "kept", "empty", "failed"});

std::vector<const DeviceFacts*> devices_for(const std::vector<std::string>& names) {
  std::vector<const DeviceFacts*> devices;
  for (const std::string& name : names) {
    if (const DeviceFacts* named = &device_named(trimmed(name)).facts();
        std::ranges::count(devices, named) == 0)
      devices.push_back(named);
  }
  for (const BackendEntry& backend : backends()) {
    if (!names.empty() || backend.backend == Backend::kCpu) continue;
    for (const Device* gpu : backend.discover().devices) devices.push_back(&gpu->facts());
  }
  if (devices.empty()) devices.push_back(&device_named("cpu").facts());
  return devices;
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

// A fault in a kernel that runs untuned, or in any candidate, is a bug that its author should hear of.
void warn_of_faults(const Tuning& tuning) {
  const auto is_broken = [](const Trial& trial) { return trial.outcome >= Trial::Outcome::kFailed; };
  auto example = std::ranges::find(tuning.trials, tuning.untuned, &Trial::choice);
  const bool is_default = example != tuning.trials.end() && !example->is_timed();
  if (!is_default) example = std::ranges::find_if(tuning.trials, is_broken);
  if (tuning.status != Tuning::Status::kTuned || example == tuning.trials.end()) return;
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
  if (tuning.status == Tuning::Status::kFailed) summary["problem"] = tuning.problem;
  if (with_trials) summary["trials"] = tuning.trials;
  return summary;
}

}  // namespace

Report typed(const std::string& text) {
  if (const auto number = parse_number<std::int64_t>(text)) return *number;
  return text == "true" || text == "false" ? Report(text == "true") : Report(text);
}

TuningJob::TuningJob(Runtime& runtime, TuningOptions options)
    : runtime_(runtime),
      options_(std::move(options)),
      module_(runtime.modules().find(options_.module)),
      budget_(options_.budget),
      list_(module_, options_.settings) {
  check_pins(module_, options_.pins);
  check_runs_alone(module_);
  for (const std::string& path : options_.shape_lists) list_.add_csv(CsvReader::read_bytes(path), path);
  for (const std::string& path : options_.traces) list_.add_trace(path);
  if (options_.shape_lists.empty() && options_.traces.empty()) list_.add_cases();
  warn_of_each(list_.notes());
}

// A fixed time, and so many runs at the rate of the memory or the arithmetic. The first two are a
// least-squares fit to the tuning of gemm on an H200.
std::vector<WorkItem> TuningJob::work() const {
  constexpr double kSecondsACall = 0.79, kRunsOfACall = 220, kBytesASecond = 2.5e12, kFlopsASecond = 5e14;
  FieldHasher sources;
  for (const Variant& variant : module_.variants)
    sources.add(variant.has_source() ? variant.sources.read(variant.source).value_or("") : "");
  const std::string of_sources = sources.digest().hex();
  std::vector<WorkItem> work;
  for (const Shape& shape : list_.shapes()) {
    const double run =
        std::max(static_cast<double>(shape.bytes) / kBytesASecond, shape.flops / kFlopsASecond);
    WorkItem& item = work.emplace_back(WorkItem{of_sources, 0});
    for (const Assignments& call : shape.calls()) {
      item.name += ' ' + describe(call);
      item.seconds = std::min(item.seconds + kSecondsACall + (kRunsOfACall * run), budget_.seconds());
    }
  }
  return work;
}

std::vector<const Shape*> TuningJob::shapes() const {
  std::vector<const Shape*> shapes;
  for (const std::size_t item : options_.shard.items_in(work())) shapes.push_back(&list_.shapes()[item]);
  return shapes;
}

Results& TuningJob::open() {
  if (module_.origin == kAddedFromStrings)
    fail(KILN_INVALID_ARGUMENT,
         "{} was added from strings, and candidates run in another process; put it in KILN_MODULE_PATH",
         module_.name);
  if (list_.shapes().empty()) warn("there are no shapes for {} in what was given", module_.name);
  warn_of_blank_inputs(module_);
  kinds_ = kinds_among(devices_for(options_.devices));
  Results& results = results_.emplace(module_, runtime_.modules(), options_.table, options_.whole_table);
  warn_of_each(results.notes());
  return results;
}

void TuningJob::run(Observer& observer) {
  Results& results = results_ ? *results_ : open();
  const std::vector<const Shape*> own = shapes();
  observer.begin(own.size() * kinds_.size());
  TuningRun run{runtime_,
                module_,
                options_.pins,
                budget_,
                options_.seed,
                options_.retune,
                options_.jobs,
                results,
                [&](double shapes_done, bool were_skipped) {
                  were_skipped ? observer.skip(shapes_done) : observer.advance(shapes_done);
                }};
  tune_on_all(run, own, kinds_, options_.timeout_seconds, options_.measures_roofline);
  const std::string& named = options_.pins.variant;
  for (const KindOfDevice& kind : kinds_) {
    for (const Tuning& tuning : kind.tunings) {
      warn_of_faults(tuning);
      const auto is_named = [&](const Trial& trial) { return trial.choice.variant == named; };
      if (tuning.status == Tuning::Status::kTuned && !named.empty() &&
          std::ranges::none_of(tuning.trials, is_named))
        warn("{} was not tried on {}; `kiln explain` says whether it can run that", named,
             describe(tuning.shape->facts));
    }
  }
}

std::vector<std::string> TuningJob::failures() const {
  std::vector<std::string> failures;
  for (const KindOfDevice& kind : kinds_) {
    for (const Tuning& tuning : kind.tunings) {
      if (tuning.status == Tuning::Status::kFailed)
        failures.push_back(fmt::format("cannot tune {} on {}: {}", describe(tuning.shape->facts),
                                       tuning.device->name, tuning.problem));
    }
  }
  return failures;
}

Report TuningJob::report(bool with_trials) const {
  Report rows = Report::array();
  for (const KindOfDevice& kind : kinds_) {
    for (const Tuning& tuning : kind.tunings) rows.push_back(summary_of(tuning, with_trials));
  }
  return {{"module", module_.name},
          {"table", options_.table},
          {"compiles", runtime_.store().stats().compiles},
          {"results", rows}};
}

}  // namespace kiln::core
