// One shape: the search proposes candidates, workers compile them, the evaluator checks and times them as
// they arrive, and the fastest few then race.
#include "runtime/tune/tuner.hpp"

#include <future>
#include <list>

#include "runtime/tune/screening.hpp"

namespace kiln::core {
namespace {

using enum Trial::Outcome;

constexpr std::size_t kDefault = 0;  // its place in a Space
constexpr std::size_t kMostFinalists = 5;
constexpr double kWithinReach = 1.05;
// A smaller gain is as likely to be noise, and not worth another kernel.
constexpr double kLeastGain = 1.005;

// These would come out the same again, and took time. Others depend on the config as well as the kernel.
bool is_worth_resuming(const Trial& trial) {
  return trial.outcome == kTimed || trial.outcome == kFaulted || trial.outcome == kHung;
}

// Not if the journal shows that it was measured on a kernel that has since changed.
const TunedRow* row_to_keep(const TuningRun& run, const Shape& shape, const DeviceFacts& device,
                            const Frame& call) {
  const TunedRow* row = run.results.earlier_row(device, shape);
  if (row == nullptr || run.retune) return nullptr;
  const std::map<Overrides, Trial> trials = run.results.earlier_trials(device, shape);
  const auto trial = trials.find(row->choice);
  return trial == trials.end() || trial->second.key == key_of(run.module, row->choice, device, call)
             ? row
             : nullptr;
}

}  // namespace

class PendingTuning::Tuner {
 public:
  Tuner(TuningRun& run, EvaluatorProcess& evaluator, const PackedCall& call, Tuning& tuning,
        double& progress_shown)
      : run_(run),
        evaluator_(evaluator),
        call_(call),
        tuning_(tuning),
        device_(*tuning.device),
        holder_(run.results.earlier_row(device_, *tuning.shape)),
        space_(run.module, run.pins, holder_ != nullptr ? &holder_->choice : nullptr,
               Destination::of(device_), call.frame),
        unconditional_(std::min<std::size_t>(space_.size(), holder_ != nullptr ? 2 : 1)),
        allowed_(std::max(run.budget.candidates(space_.size()), unconditional_)),
        is_exhaustive_(allowed_ == space_.size() && !run.budget.is_a_time()),
        search_(space_.points(), is_exhaustive_ ? space_.size() : space_.openers(), run.seed),
        progress_shown_(progress_shown) {
    tuning_.candidates = space_.size();
    if (!run_.retune) resume();
    keep_compilers_busy();
  }

  Tuner(const Tuner&) = delete;
  Tuner& operator=(const Tuner&) = delete;

  // What was tried is worth showing even if no row came of it.
  ~Tuner() {
    for (auto& [candidate, trial] : trials_) tuning_.trials.push_back(std::move(trial));
  }

  void run() {
    stopwatch_ = {};
    evaluator_.open(run_.module, tuning_.shape->calls());
    while (!compiling_.empty()) {
      auto [candidate, screened] = next_compiled();
      keep_compilers_busy();
      settle(candidate, std::move(screened), false);
      search_.report(candidate, trials_.at(candidate).us);
      show_progress();
    }
    std::vector<std::size_t> field = finalists();
    while (!race(field)) field = finalists();
    choose_among(field);
  }

 private:
  void resume() {
    const std::map<Overrides, Trial> earlier = run_.results.earlier_trials(device_, *tuning_.shape);
    for (std::size_t candidate = 0; candidate < space_.size() && !earlier.empty(); ++candidate) {
      const auto known = earlier.find(space_.choice(candidate));
      if (known == earlier.end() || !is_worth_resuming(known->second) || candidate == kDefault ||
          known->second.key != key_of(run_.module, known->first, device_, call_.frame))
        continue;
      search_.claim(candidate);
      search_.report(candidate, known->second.us);
      trials_.emplace(candidate, known->second);
    }
    proposed_ = tuning_.resumed = trials_.size();
  }

  Screened compile(std::size_t candidate) const {
    return screen(run_.runtime.store(), run_.module, space_.choice(candidate), device_, call_.frame);
  }

  // The search learns nothing from a candidate that is still compiling, so it may not run far ahead.
  void keep_compilers_busy() {
    const std::size_t ahead =
        std::min<std::size_t>(run_.compiles_at_once + 1, is_exhaustive_ ? SIZE_MAX : (allowed_ / 4) + 1);
    const auto may_go_on = [&] {
      return proposed_ < allowed_ && stopwatch_.seconds() < run_.budget.seconds();
    };
    while (compiling_.size() < ahead &&
           (proposed_ < (tuning_.resumed > 0 ? tuning_.resumed + 1 : unconditional_) || may_go_on())) {
      const std::size_t candidate = search_.propose();  // the default comes first
      ++proposed_;
      compiling_.emplace_back(candidate, std::async(std::launch::async, [this, candidate] {
                                run_.compilers.acquire();
                                const std::shared_ptr<void> turn(nullptr,
                                                                 [&](void*) { run_.compilers.release(); });
                                return compile(candidate);
                              }));
    }
  }

  // The default is waited for, since the others' spills are measured against its own.
  std::pair<std::size_t, Screened> next_compiled() {
    using namespace std::chrono_literals;
    const auto is_ready = [](const auto& each) {
      return each.second.wait_for(0s) == std::future_status::ready;
    };
    auto next = compiling_.front().first == kDefault ? compiling_.begin() : compiling_.end();
    while (next == compiling_.end()) {
      compiling_.front().second.wait_for(1ms);
      next = std::ranges::find_if(compiling_, is_ready);
    }
    std::pair compiled(next->first, next->second.get());
    compiling_.erase(next);
    return compiled;
  }

  void settle(std::size_t candidate, Screened screened, bool is_finalist) {
    // A compile that was cut short is no fault of the candidate's.
    if (run_.runtime.store().is_cancelled()) fail_cancelled();
    Trial& trial = screened.trial;
    if (candidate == kDefault) defaults_spill_bytes_ = screened.spill_bytes;
    screened.drop_if_it_spills(defaults_spill_bytes_);
    if (trial.is_timed()) {
      const std::string key = trial.key;
      trial = evaluator_.evaluate(trial.choice, screened.kernel, best_us_, is_finalist);
      trial.key = key;
      if (trial.is_timed() && (best_us_ == 0 || trial.us < best_us_)) best_us_ = trial.us;
    }
    run_.results.add_trial(device_, *tuning_.shape, trial);
    trials_[candidate] = std::move(trial);
  }

  void show_progress() {
    const double done = std::max(static_cast<double>(trials_.size()) / static_cast<double>(allowed_),
                                 stopwatch_.seconds() / run_.budget.seconds());
    const double shown = std::min(done, 0.99);
    run_.on_progress(shown - std::exchange(progress_shown_, shown), false);
  }

  std::vector<std::size_t> leaders() const {
    std::multimap<double, std::size_t> by_time;
    for (const auto& [candidate, trial] : trials_) {
      if (trial.is_timed()) by_time.emplace(trial.us, candidate);
    }
    std::vector<std::size_t> fastest;
    for (const auto& [us, candidate] : by_time) {
      if (fastest.size() < kMostFinalists && us <= kWithinReach * by_time.begin()->first)
        fastest.push_back(candidate);
    }
    if (trials_.at(kDefault).is_timed() && std::ranges::count(fastest, kDefault) == 0)
      fastest.push_back(kDefault);
    return fastest;
  }

  // Each is evaluated a second time, and harder: it may have been right by luck, or in an earlier run.
  std::vector<std::size_t> finalists() {
    while (true) {
      std::vector<std::size_t> fastest = leaders();
      const auto next =
          std::ranges::find_if(fastest, [&](std::size_t each) { return confirmed_.insert(each).second; });
      if (next == fastest.end()) return fastest;
      settle(*next, compile(*next), true);
    }
  }

  // False if one failed, and so the field has changed.
  bool race(const std::vector<std::size_t>& finalists) {
    if (finalists.empty())
      fail(KILN_DEVICE_ERROR, "no candidate passed; the default is {}: {}",
           trials_.at(kDefault).outcome_name(), trials_.at(kDefault).detail);
    std::vector<Overrides> choices(finalists.size());
    std::ranges::transform(finalists, choices.begin(), [&](std::size_t each) { return space_.choice(each); });
    std::vector<Trial> results = evaluator_.race(choices);
    for (std::size_t i = 0; i < finalists.size(); ++i) {
      results[i].key = trials_.at(finalists[i]).key;
      run_.results.add_trial(device_, *tuning_.shape, trials_.at(finalists[i]) = results[i]);
    }
    return std::ranges::all_of(results, &Trial::is_timed);
  }

  void choose_among(const std::vector<std::size_t>& finalists) {
    const auto handicapped = [&](std::size_t each) {
      return trials_.at(each).us * (each == kDefault ? 1 : kLeastGain);
    };
    const Trial& winner = trials_.at(std::ranges::min(finalists, {}, handicapped));
    tuning_.row = {.module = run_.module.name,
                   .target = device_.target,
                   .multiprocessors = device_.multiprocessors,
                   .model = device_.model,
                   .shape = tuning_.shape->facts,
                   .choice = winner.choice,
                   .us = winner.us,
                   .gb_per_s = static_cast<double>(call_.bytes) / winner.us / 1e3,
                   .tflops = call_.flops / winner.us / 1e6,
                   .default_us = trials_.at(kDefault).us,
                   .place = {}};
  }

  TuningRun& run_;
  EvaluatorProcess& evaluator_;
  const PackedCall& call_;
  Tuning& tuning_;
  const DeviceFacts& device_;
  Stopwatch stopwatch_;
  const TunedRow* holder_;
  Space space_;
  std::size_t unconditional_;  // the first candidates, which are tried whatever the budget
  std::size_t allowed_;
  bool is_exhaustive_;
  Search search_;
  std::size_t proposed_ = 0;
  std::map<std::size_t, Trial> trials_;
  std::set<std::size_t> confirmed_;
  double best_us_ = 0;
  std::int64_t defaults_spill_bytes_ = 0;
  double& progress_shown_;
  std::list<std::pair<std::size_t, std::future<Screened>>>
      compiling_;  // last, so that it is waited for first
};

template <class Work>
void PendingTuning::noting_failure(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.status() == KILN_IO_ERROR || error.status() == KILN_CANCELLED) throw;
    tuning_.problem = error.what();
  }
}

PendingTuning::PendingTuning(TuningRun& run, const Shape& shape, const DeviceFacts& device,
                             EvaluatorProcess& evaluator)
    : run_(run), tuning_{&shape, &device} {
  noting_failure([&] {
    const PackedCall& call = call_.emplace(run.module, shape.calls().front());
    tuning_.untuned = default_choice(run.module, Destination::of(device), call.frame);
    if (const TunedRow* row = row_to_keep(run, shape, device, call.frame)) {
      tuning_.status = Tuning::Status::kKept;
      tuning_.row = *row;
      for (const auto& [choice, trial] : run.results.earlier_trials(device, shape))
        tuning_.trials.push_back(trial);
      tuning_.resumed = tuning_.trials.size();
    } else if (call.is_empty) {
      tuning_.status = Tuning::Status::kEmpty;
    } else {
      tuner_ = std::make_unique<Tuner>(run, evaluator, call, tuning_, progress_shown_);
    }
  });
}

PendingTuning::~PendingTuning() = default;

Tuning PendingTuning::finish() {
  const Stopwatch stopwatch;
  noting_failure([&] {
    if (!tuner_) return;
    tuner_->run();
    run_.results.add_row(tuning_.row);
    tuning_.status = Tuning::Status::kTuned;
  });
  tuner_.reset();
  run_.on_progress(1 - progress_shown_, tuning_.status != Tuning::Status::kTuned);
  tuning_.seconds = stopwatch.seconds();
  return std::move(tuning_);
}

}  // namespace kiln::core
