#include "runtime/tune/search.hpp"

#include <algorithm>

namespace kiln::core {
namespace {

constexpr std::size_t kTimedBeforeModelling = 8;
constexpr double kOpeningJitter = 0.3;
constexpr double kOptimism = 1.5;  // in standard deviations
// The model holds a number for each pair of a candidate and one that was tried.
constexpr std::size_t kMostModelled = 256;

}  // namespace

Search::Search(const std::vector<Point>& points, std::size_t openers, unsigned seed)
    : points_(points), openers_(openers), random_(seed), is_claimed_(points.size()), speeds_(points.size()) {
  if (openers < points.size()) model_ = std::make_unique<Surrogate>(points);
}

std::size_t Search::propose() {
  std::size_t next = first_unclaimed_;
  if (next >= openers_) {
    const std::vector<double> scores = promise();
    for (std::size_t i = next; i < points_.size(); ++i) {
      if (!is_claimed_[i] && scores[i] > scores[next]) next = i;
    }
  }
  claim(next);
  return next;
}

// Speed is modelled, not time, so that the very slow ones do not drown the differences among the fast.
std::vector<double> Search::promise() {
  std::vector<double> scores(points_.size());
  if (timed_ < kTimedBeforeModelling) {
    std::uniform_real_distribution<double> jitter(0, kOpeningJitter);
    for (std::size_t i = 0; i < scores.size(); ++i) scores[i] = model_->variance(i) + jitter(random_);
    return scores;
  }
  std::vector<std::optional<double>> seen;
  for (const std::size_t i : model_->members()) {
    const std::optional<double> speed = speeds_[i];
    seen.push_back(speed ? std::optional(std::max(*speed, lowest_speed_)) : std::nullopt);
  }
  return model_->upper_bounds(seen, kOptimism);
}

void Search::claim(std::size_t candidate) {
  is_claimed_[candidate] = true;
  while (first_unclaimed_ < points_.size() && is_claimed_[first_unclaimed_]) ++first_unclaimed_;
  if (!model_) return;
  if (model_->members().size() == kMostModelled) keep_the_faster_half();
  model_->add(candidate);
}

void Search::keep_the_faster_half() {
  std::vector<std::size_t> members = model_->members();
  std::ranges::sort(members, std::greater(), [&](std::size_t i) { return speeds_[i].value_or(0); });
  members.resize(members.size() / 2);
  model_ = std::make_unique<Surrogate>(points_);
  for (const std::size_t i : members) model_->add(i);
}

void Search::report(std::size_t candidate, double us) {
  speeds_[candidate] = us > 0 ? 1 / us : 0;
  if (us > 0) lowest_speed_ = timed_++ == 0 ? 1 / us : std::min(lowest_speed_, 1 / us);
}

}  // namespace kiln::core
