#include "tools/tune/judge.hpp"

#include "runtime/base/stopwatch.hpp"
#include "runtime/dispatch/call_shape.hpp"
#include "tools/common/median.hpp"
#include "tools/tune/space.hpp"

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

// A row also serves the smaller calls that round up to it, and their last tile is ragged. This is the largest
// of those that the module takes.
std::optional<Assignments> ragged_neighbour(const PackedCall& call, const Assignments& words) {
  constexpr std::int64_t kFurthest = 128;
  const Module& module = call.module;
  if (module.dimensions.empty()) return std::nullopt;
  const Dimension& bucket = module.dimensions[module.bucket_dimension];
  const std::int64_t whole = call.frame[bucket.slot];
  for (std::int64_t extent = whole - 1; extent >= std::max<std::int64_t>(whole - kFurthest, 1); --extent)
    try {
      if (std::ranges::count(buckets_of(extent), whole) == 0) break;
      Assignments smaller = overridden(words, {{bucket.name, std::to_string(extent)}});
      const PackedCall neighbour(module, smaller);
      const auto agrees = [&](Slot slot) { return neighbour.frame[slot] == call.frame[slot]; };
      if (!neighbour.is_empty && std::ranges::all_of(module.key_slots, agrees)) return smaller;
    } catch (const Error&) {
      continue;
    }
  return std::nullopt;
}

}  // namespace

Judge::Judge(Runtime& runtime, Device& device, const Probes& probes, const Module& module,
             const std::vector<Assignments>& calls)
    : runtime_(runtime), device_(device), module_(module), inputs_(device) {
  for (const Assignments& words : calls) {
    const PackedCall call(module, words);
    add_check(words, call, probes);
    rotations_.emplace_back(call, device, inputs_);
    if (const std::optional<Assignments> smaller = ragged_neighbour(call, words))
      add_check(*smaller, PackedCall(module, *smaller), probes);
  }
}

// The reference is the last variant that can run the call, which is meant to be the portable one.
void Judge::add_check(const Assignments& words, const PackedCall& call, const Probes& probes) {
  const DeviceFacts& facts = device_.facts();
  const std::vector<Overrides> variants =
      eligible_variants(module_, {facts.target, facts.multiprocessors}, call.frame);
  if (!variants.empty())
    checks_.push_back({words, call.frame, variants.back(), Checker(call, device_, probes, inputs_)});
}

void Judge::load_references() {
  for (const Check& check : checks_)
    runtime_.open(module_.name, check.reference).prepare(check.checker.args());
}

void Judge::run_references() {
  for (Check& check : checks_) try {
      check.checker.learn_from(runtime_.open(module_.name, check.reference));
    } catch (const Error& error) {
      fail_in(fmt::format("{} on {}", check.reference.describe(), describe(check.words)), error);
    }
}

std::vector<Timer> Judge::timers_for(const Overrides& choice) const {
  std::vector<Timer> timers;
  timers.reserve(rotations_.size());
  for (const Rotation& rotation : rotations_)
    timers.push_back(rotation.timer_for(runtime_.open(module_.name, choice)));
  return timers;
}

Judge::Verdict Judge::judge(const Overrides& choice, double best_us) try {
  for (const Check& check : checks_) {
    // Dispatch will not give it a neighbour that it cannot run.
    if (!why_not(module_, choice, device_.facts().target, check.frame).empty()) continue;
    if (const auto mistake = check.checker.check(runtime_.open(module_.name, choice))) {
      const std::string where =
          &check == &checks_.front() ? "" : fmt::format("with {}, ", describe(check.words));
      return {{choice, Trial::Outcome::kWrong, 0, where + mistake->what}, !mistake->is_stray_write};
    }
  }
  const std::vector<Timer> timers = timers_for(choice);
  std::vector<double> times{mean_us(timers)};
  const bool contends = best_us == 0 || times.front() < kClearlySlower * best_us;
  while (contends && times.size() < kReplays) times.push_back(mean_us(timers));
  return {{choice, Trial::Outcome::kTimed, median(times)}};
} catch (const Error& error) {
  const bool was_refused = error.status() == KILN_INVALID_ARGUMENT;
  return {{choice, was_refused ? Trial::Outcome::kUnfit : Trial::Outcome::kFaulted, 0, error.what()},
          was_refused};
}

std::vector<double> Judge::race(const std::vector<Overrides>& finalists) {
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
