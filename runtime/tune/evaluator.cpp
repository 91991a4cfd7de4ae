#include "runtime/tune/evaluator.hpp"

#include "runtime/base/log.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/measure/averages.hpp"
#include "runtime/tables/call_shape.hpp"
#include "runtime/tune/space.hpp"

namespace kiln::core {
namespace {

constexpr double kClearlySlower = 1.15;
constexpr std::size_t kReplays = 3;
constexpr std::size_t kFewestRounds = 5;
constexpr std::size_t kMostRounds = 15;
constexpr double kRaceSeconds = 0.25;

double mean_us(const std::vector<Timer>& timers) {
  double sum = 0;
  for (const Timer& timer : timers) sum += timer.seconds();
  return 1e6 * sum / static_cast<double>(timers.size());
}

// A kernel that ignores a scalar looks right at its default.
Assignments with_other_floats(const Module& module, Assignments words) {
  for (const Argument& scalar : module.args) {
    if (scalar.is_tensor() || !scalar.dtype->is_float()) continue;
    const std::string* given = assigned(words, scalar.name);
    const double other =
        0.75 * parse_number<double>(given != nullptr ? *given : scalar.default_text).value_or(0);
    if (other != 0 && other >= scalar.lowest_float && other <= scalar.highest_float)
      words = overridden(words, {{scalar.name, fmt::format("{}", other)}});
  }
  return words;
}

}  // namespace

Evaluator::Evaluator(Runtime& runtime, Device& device, const Probes& probes, RandomInputs& inputs,
                     const Module& module, std::vector<Assignments> calls)
    : runtime_(runtime),
      device_(device),
      probes_(probes),
      inputs_(inputs),
      module_(module),
      calls_(std::move(calls)),
      tuned_(PackedCall(module, calls_.front()).frame) {
  for (const Assignments& words : calls_) rotations_.emplace_back(PackedCall(module, words), device, inputs_);
}

// Whether dispatch could give it that call, by this shape's row.
bool Evaluator::is_served(const Frame& call, const Overrides& choice) const {
  return module_.key_of(call) == module_.key_of(tuned_) &&
         why_not(module_, choice, device_.facts().target, call, device_.facts().multiprocessors).empty();
}

// A row also serves the smaller calls that round up to it, and their last tile is ragged. This is the largest
// or smallest of those that the candidate takes.
std::optional<Assignments> Evaluator::neighbour(const Assignments& words, const Overrides& choice,
                                                bool is_smallest) const {
  constexpr std::int64_t kMostTries = 256;
  if (module_.dimensions.empty()) return std::nullopt;
  const Dimension& bucket = module_.dimensions[module_.bucket_dimension];
  const std::int64_t whole = tuned_[bucket.slot];
  const auto rounds_to_it = [&](std::int64_t extent) {
    return std::ranges::count(buckets_of(extent), whole) > 0;
  };
  std::int64_t lowest = whole;
  for (auto step = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(whole)); step > 0; step /= 2)
    lowest -= lowest > step && rounds_to_it(lowest - step) ? step : 0;
  for (std::int64_t tried = 0; tried < std::min(whole - lowest, kMostTries); ++tried) try {
      Assignments smaller = overridden(
          words, {{bucket.name, std::to_string(is_smallest ? lowest + tried : whole - 1 - tried)}});
      if (const PackedCall call(module_, smaller); !call.is_empty && is_served(call.frame, choice))
        return smaller;
    } catch (const Error&) {
      continue;
    }
  return std::nullopt;
}

std::vector<Evaluator::Setting> Evaluator::settings_for(const Overrides& choice, bool is_finalist) const {
  std::vector<Setting> settings;
  for (const Assignments& words : calls_) {
    settings.push_back({words});
    if (const auto largest = neighbour(words, choice, false)) settings.push_back({*largest});
    if (!is_finalist) continue;
    const Assignments smallest = neighbour(words, choice, true).value_or(words);
    settings.push_back({with_other_floats(module_, smallest)});
    if (!module_.strides.empty()) settings.push_back({settings[settings.size() - 2].words, true});
  }
  return settings;
}

// The reference is the last variant of Kiln's own that can run the call, which is meant to be the portable
// one.
Evaluator::Check& Evaluator::check_for(const Setting& setting) {
  if (const auto known = checks_.find(setting); known != checks_.end()) return known->second;
  Check check{
      {}, {}, Checker(PackedCall(module_, setting.words), setting.has_gaps, device_, probes_, inputs_)};
  bind_call(module_, check.checker.args(), check.frame);
  const std::vector<Overrides> own =
      eligible_variants(module_, Destination::of(device_.facts()), check.frame, VendorLibraries::kNone);
  if (!own.empty()) check.reference = own.back();
  return checks_.emplace(setting, std::move(check)).first->second;
}

void Evaluator::learn(const Setting& setting) {
  Check& check = check_for(setting);
  try {
    if (!check.has_learnt) check.checker.learn_from(runtime_.open(module_.name, check.reference));
    check.has_learnt = true;
  } catch (const Error& error) {
    fail_in(fmt::format("{} on {}", check.reference.describe(), describe(setting.words)), error);
  }
}

void Evaluator::load_references() {
  for (const Assignments& words : calls_) {
    const Check& check = check_for({words});
    runtime_.open(module_.name, check.reference).prepare(check.checker.args());
  }
}

void Evaluator::run_references() {
  for (const Assignments& words : calls_) learn({words});
}

std::vector<Timer> Evaluator::timers_for(const Overrides& choice) const {
  std::vector<Timer> timers;
  timers.reserve(rotations_.size());
  for (const Rotation& rotation : rotations_)
    timers.push_back(rotation.timer_for(runtime_.open(module_.name, choice)));
  return timers;
}

Evaluator::Verdict Evaluator::evaluate(const Overrides& choice, double best_us, bool is_finalist) try {
  for (const Setting& setting : settings_for(choice, is_finalist)) {
    try {
      if (!is_served(check_for(setting).frame, choice)) continue;
      learn(setting);
    } catch (const Error& error) {
      // The module takes no such call, or there are no valid inputs for it.
      if (error.status() != KILN_INVALID_ARGUMENT) throw;
      log(LogLevel::kInfo, fmt::format("not checking {} with {}: {}", choice.describe(),
                                       describe(setting.words), error.what()));
      continue;
    }
    if (const auto mistake = check_for(setting).checker.check(runtime_.open(module_.name, choice))) {
      const std::string where = setting == Setting{calls_.front()}
                                    ? ""
                                    : fmt::format("with {}{}, ", describe(setting.words),
                                                  setting.has_gaps ? " and strides doubled" : "");
      return {{choice, Trial::Outcome::kWrong, 0, where + mistake->what}, !mistake->is_stray_write};
    }
  }
  const std::vector<Timer> timers = timers_for(choice);
  std::vector<double> times{mean_us(timers)};
  // On the CPU, one slow replay may only have been pre-empted.
  const bool contends = is_cpu(device_) || best_us == 0 || times.front() < kClearlySlower * best_us;
  while (contends && times.size() < kReplays) times.push_back(mean_us(timers));
  return {{choice, Trial::Outcome::kTimed, median(times)}};
} catch (const Error& error) {
  // The candidate came compiled, so this is no verdict on it.
  if (error.status() == KILN_COMPILE_FAILED) throw;
  const bool was_refused = error.status() == KILN_INVALID_ARGUMENT;
  return {{choice, was_refused ? Trial::Outcome::kUnfit : Trial::Outcome::kFaulted, 0, error.what()},
          was_refused};
}

std::vector<double> Evaluator::race(const std::vector<Overrides>& finalists) {
  std::vector<std::vector<Timer>> timers(finalists.size());
  std::ranges::transform(finalists, timers.begin(),
                         [&](const Overrides& choice) { return timers_for(choice); });
  std::vector<std::vector<double>> times(finalists.size());
  const Stopwatch stopwatch;
  for (std::size_t round = 0;
       round < kFewestRounds || (round < kMostRounds && stopwatch.seconds() < kRaceSeconds); ++round) {
    // Each round starts one further on, so that none is always first.
    for (std::size_t turn = 0; turn < finalists.size(); ++turn) {
      const std::size_t i = (round + turn) % finalists.size();
      times[i].push_back(mean_us(timers[i]));
    }
  }
  std::vector<double> medians(times.size());
  std::ranges::transform(times, medians.begin(), median);
  return medians;
}

}  // namespace kiln::core
