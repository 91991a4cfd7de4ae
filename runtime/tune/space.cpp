#include "runtime/tune/space.hpp"

#include <fmt/ranges.h>

#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

// A combination that divides by zero is just not a candidate.
bool is_candidate(const Module& module, const Overrides& choice, const Destination& where,
                  const Frame& call) try {
  return is_worth_tuning(module, choice, where.target, where.multiprocessors, call);
} catch (const Error&) {
  return false;
}

bool can_run(const Module& module, const Overrides& choice, const Destination& where, const Frame& call) try {
  return why_not(module, choice, where.target, call, where.multiprocessors).empty();
} catch (const Error&) {
  return false;
}

}  // namespace

void check_pins(const Module& module, const Overrides& pinned) {
  pinned.check(module);
  for (const auto& [name, value] : pinned.params) {
    std::set<std::int64_t> values;
    for (const Variant& variant : module.variants) {
      const TuneParameter* parameter = find_named(variant.tune, name);
      if (parameter != nullptr && (pinned.variant.empty() || pinned.variant == variant.name))
        values.insert(parameter->values.begin(), parameter->values.end());
    }
    if (!values.contains(value))
      fail(KILN_INVALID_ARGUMENT, "{} is {}, and must be one of {}", name, value, fmt::join(values, ", "));
  }
}

Overrides default_choice(const Module& module, const Destination& destination, const Frame& call) {
  Frame frame = call;
  return choice_of(
      Specialization(module, {}, destination.target, destination.multiprocessors, call, {}).choose(frame));
}

std::vector<Overrides> eligible_variants(const Module& module, const Destination& destination,
                                         const Frame& call, VendorLibraries libraries) {
  std::vector<Overrides> choices;
  for (const Variant& variant : module.variants) {
    if (variant.is_library() && libraries == VendorLibraries::kNone) continue;
    if (const Overrides named{variant.name, {}}; can_run(module, named, destination, call))
      choices.push_back(
          choice_of(*plan_for(module, named, destination.target, destination.multiprocessors, call)));
  }
  return choices;
}

Space::Space(const Module& module, const Pins& pinned, const Overrides* holder,
             const Destination& destination, const Frame& call)
    : module_(module) {
  for (const Variant& variant : module.variants) {
    auto& parameters = values_.emplace_back();
    for (const TuneParameter& parameter : variant.tune)
      std::ranges::sort(parameters.emplace_back(parameter.values));
  }
  points_.push_back(point_of(default_choice(module, destination, call)));
  if (holder != nullptr) {
    Point point = point_of(
        choice_of(*plan_for(module, *holder, destination.target, destination.multiprocessors, call)));
    if (point != points_.front()) points_.push_back(std::move(point));
  }
  openers_ = points_.size();
  for (std::size_t i = 0; i < module.variants.size(); ++i) {
    const Variant& variant = module.variants[i];
    if (variant.is_library() && pinned.bars_libraries) continue;
    if (variant.serves(destination.target) && (pinned.variant.empty() || pinned.variant == variant.name))
      add_variant(i, pinned, destination, call);
  }
  std::vector<Point> untuned;
  for (const Overrides& choice : eligible_variants(module, destination, call, VendorLibraries::kNone))
    untuned.push_back(point_of(choice));
  for (std::size_t i = openers_; i < points_.size(); ++i) {
    if (module.variants[points_[i].variant].is_library() || std::ranges::count(untuned, points_[i]) > 0)
      std::swap(points_[i], points_[openers_++]);
  }
  put_cheapest_first(destination, call);
}

void Space::put_cheapest_first(const Destination& destination, const Frame& call) {
  constexpr std::size_t kCheapestOpeners = 8;
  constexpr std::int64_t kUnknown = std::numeric_limits<std::int64_t>::max();
  if (std::ranges::none_of(module_.variants, [](const Variant& each) { return each.cost.expr != nullptr; }))
    return;
  std::multimap<std::int64_t, Point> by_cost;
  for (const Point& point : std::span(points_).subspan(openers_))
    by_cost.emplace(cost_of(module_, choice_at(point), destination.target, destination.multiprocessors, call)
                        .value_or(kUnknown),
                    point);
  points_.resize(openers_);
  for (auto& [cost, point] : by_cost) points_.push_back(std::move(point));
  openers_ += std::min(by_cost.size() - by_cost.count(kUnknown), kCheapestOpeners);
}

Overrides Space::choice_at(const Point& point) const {
  const Variant& variant = module_.variants[point.variant];
  Overrides choice{variant.name, {}};
  for (std::size_t i = 0; i < point.levels.size(); ++i)
    choice.params[variant.tune[i].name] = values_[point.variant][i][point.levels[i]];
  return choice;
}

Point Space::point_of(const Overrides& choice) const {
  const Variant& variant = module_.variant_named(choice.variant);
  Point point{static_cast<std::size_t>(&variant - module_.variants.data()), {}};
  for (std::size_t i = 0; i < variant.tune.size(); ++i) {
    const std::vector<std::int64_t>& values = values_[point.variant][i];
    point.levels.push_back(
        static_cast<int>(std::ranges::find(values, choice.params.at(variant.tune[i].name)) - values.begin()));
  }
  return point;
}

void Space::add_variant(std::size_t variant, const Overrides& pinned, const Destination& destination,
                        const Frame& call) {
  std::vector<std::vector<int>> levels;
  std::size_t count = 1;
  for (std::size_t i = 0; i < values_[variant].size(); ++i) {
    const auto pin = pinned.params.find(module_.variants[variant].tune[i].name);
    std::vector<int>& open = levels.emplace_back();
    for (int level = 0; const std::int64_t value : values_[variant][i]) {
      if (pin == pinned.params.end() || pin->second == value) open.push_back(level);
      ++level;
    }
    count = std::min(count * open.size(), kMaxCombinations + 1);
  }
  combinations_ += count;
  if (combinations_ > kMaxCombinations) {
    fail(KILN_INVALID_ARGUMENT,
         "{} has over {} combinations of parameters; fix some with --param, or name a --variant",
         module_.name, kMaxCombinations);
  }
  for (std::size_t number = 0; number < count; ++number) {
    Point point{variant, {}};
    for (std::size_t rest = number; const std::vector<int>& open : levels) {
      point.levels.push_back(open[rest % open.size()]);
      rest /= open.size();
    }
    if (std::ranges::count(std::span(points_).first(openers_), point) == 0 &&
        is_candidate(module_, choice_at(point), destination, call))
      points_.push_back(std::move(point));
  }
}

}  // namespace kiln::core
