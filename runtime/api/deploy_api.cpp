// The C entry points of kiln/deploy.h.
#include <future>

#include "kiln/deploy.h"
#include "runtime/api/boundary.hpp"
#include "runtime/base/interrupt.hpp"
#include "runtime/deploy/bundles.hpp"
#include "runtime/deploy/precompile.hpp"
#include "runtime/tune/job.hpp"

namespace kiln::core {
namespace {

std::vector<std::string> strings_in(const char* const* list) {
  std::vector<std::string> strings;
  while (list != nullptr && *list != nullptr) strings.emplace_back(*list++);
  return strings;
}

std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

CallSet calls_in(const kiln_workload* workload) {
  const kiln_workload given = read_sized(workload);
  return {strings_in(given.modules), strings_in(given.traces),
          split_pairs("a setting", strings_in(given.settings)), overrides_in(given.choice),
          given.generic != 0};
}

unsigned jobs_in(const kiln_task& task) {
  constexpr std::size_t kMostJobs = 1024;
  if (task.jobs > kMostJobs)
    fail(KILN_INVALID_ARGUMENT, "`jobs` is {}; the limit is {}", task.jobs, kMostJobs);
  return task.jobs != 0 ? static_cast<unsigned>(task.jobs) : cores();
}

// Where a caller wants its report.
class ReportSlot {
 public:
  explicit ReportSlot(const char** place) : place_(place) {
    if (place != nullptr) *place = nullptr;
  }

  void give(const Report& report) const {
    thread_local std::string text;
    if (place_ != nullptr) *place_ = (text = json_text(report)).c_str();
  }

 private:
  const char** place_;
};

class Fraction : public Observer {
 public:
  void begin(std::size_t units) override { total_ = units; }
  void advance(double units) override { done_ += units; }
  void skip(double units) override { done_ += units; }

  double value() const { return total_ != 0 ? std::min(done_ / static_cast<double>(total_), 1.0) : 0; }

 private:
  std::atomic<std::size_t> total_ = 0;
  std::atomic<double> done_ = 0;
};

// The work has another thread, so that the callback runs on the caller's and may do as it likes.
void watch(Runtime& runtime, const kiln_task& task, const std::function<void(Observer&)>& work) {
  Fraction fraction;
  const auto wants_to_stop = [&](double done) {
    return task.progress != nullptr && task.progress(task.user, done) != 0;
  };
  if (wants_to_stop(0)) fail_cancelled();
  std::future<void> result = std::async(std::launch::async, [&] { work(fraction); });
  // However this function is left, the future then waits for the work.
  const std::shared_ptr<void> in_any_case(nullptr, [&](void*) { runtime.store().cancel(); });
  while (result.wait_for(kInterruptPeriod) != std::future_status::ready) {
    if (is_interrupted() || wants_to_stop(fraction.value())) fail_cancelled();
  }
  result.get();
  std::ignore = wants_to_stop(1);
}

void fail_if_any(kiln_status status, const std::vector<std::string>& problems) {
  if (!problems.empty()) throw Error(status, join(problems, "\n"));
}

}  // namespace
}  // namespace kiln::core

kiln_status kiln_runtime_warm_up(kiln_runtime* runtime, const kiln_workload* calls, kiln_device device) {
  using namespace kiln::core;
  return guarded([&] { warm_up(unwrap(runtime), calls_in(calls), device_with_id(device)); });
}

kiln_status kiln_precompile(kiln_runtime* runtime, const kiln_workload* calls, const char* const* targets,
                            const char* bundle, const kiln_task* task, const char** report) {
  using namespace kiln::core;
  return guarded([&] {
    const ReportSlot slot(report);
    const kiln_task how = read_sized(task);
    const Precompiling what{.calls = calls_in(calls),
                            .targets = targets_named(strings_in(targets), ""),
                            .output = text_or_empty(bundle),
                            .jobs = jobs_in(how)};
    Runtime own(unwrap(runtime), options_for_precompiling());
    Precompiled done;
    watch(own, how, [&](Observer& observer) { done = precompile(own, what, observer); });
    slot.give(done.report());
    fail_if_any(KILN_COMPILE_FAILED, {done.problems.begin(), done.problems.end()});
  });
}

kiln_status kiln_bundle_check(kiln_runtime* runtime, const char* bundle, const kiln_workload* calls,
                              const char* const* targets, const char** report) {
  using namespace kiln::core;
  return guarded([&] {
    const ReportSlot slot(report);
    const std::string path = non_null(bundle, "bundle");
    Runtime own(unwrap(runtime), options_for_checking(path));
    Coverage coverage;
    watch(own, {}, [&](Observer&) {
      coverage = check_bundle(own, path, calls_in(calls), targets_named(strings_in(targets), ""));
    });
    slot.give(coverage.report());
    std::vector<std::string> lines = coverage.gaps;
    lines.insert(lines.end(), coverage.problems.begin(), coverage.problems.end());
    if (!coverage.is_whole()) fail(KILN_NOT_PRECOMPILED, "in {}, {}", path, join(lines, "\n"));
  });
}

kiln_status kiln_bundle_merge(const char* const* inputs, const char* bundle, const char** report) {
  using namespace kiln::core;
  return guarded([&] {
    const ReportSlot slot(report);
    const std::vector<std::string> paths = strings_in(inputs);
    if (paths.empty()) fail(KILN_INVALID_ARGUMENT, "name at least one bundle to merge");
    const BundleLock lock(non_null(bundle, "bundle"));
    slot.give(merge_bundles(paths, bundle).report());
  });
}

kiln_status kiln_bundle_from_cache(kiln_runtime* runtime, const char* bundle, const char** report) {
  using namespace kiln::core;
  return guarded([&] {
    const ReportSlot slot(report);
    slot.give(bundle_from_cache(unwrap(runtime), non_null(bundle, "bundle"), [](auto&&...) {
                return true;
              }).report());
  });
}

kiln_status kiln_tune(kiln_runtime* runtime, const kiln_workload* calls, const kiln_tune_options* options,
                      const kiln_task* task, const char** report) {
  using namespace kiln::core;
  return guarded([&] {
    const ReportSlot slot(report);
    const CallSet what = calls_in(calls);
    const kiln_tune_options given = read_sized(options);
    const kiln_task how = read_sized(task);
    if (what.modules.size() != 1)
      fail(KILN_INVALID_ARGUMENT, "name one module to tune, not {}", what.modules.size());
    if (std::isnan(given.timeout) || given.timeout < 0)
      fail(KILN_INVALID_ARGUMENT, "the time-out is {}; give seconds, or 0", given.timeout);
    Runtime own(unwrap(runtime), options_for_tuning());
    TuningJob job(own, {.module = what.modules.front() + std::string(what.generic ? kGenericSuffix : ""),
                        .settings = what.settings,
                        .shape_lists = strings_in(given.shape_lists),
                        .traces = what.traces,
                        .pins = {what.overrides, given.no_libraries != 0},
                        .devices = strings_in(given.devices),
                        .budget = text_or_empty(given.budget),
                        .timeout_seconds = given.timeout,
                        .seed = static_cast<unsigned>(given.seed),
                        .retune = given.retune != 0,
                        .table = text_or_empty(given.table),
                        .jobs = jobs_in(how)});
    watch(own, how, [&](Observer& observer) { job.run(observer); });
    slot.give(job.report(/*with_trials=*/true));
    fail_if_any(KILN_DEVICE_ERROR, job.failures());
  });
}
