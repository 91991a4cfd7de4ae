#include "tests/kernels/sample_reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::test {
namespace {

constexpr double kTolerance = 1e-6;

struct Ranked {
  std::size_t token;
  double logit;
  double weight = 0;
  std::size_t count_above = 0;
  double weight_above = 0;
};

// The tokens that can be drawn, largest first, and ties in order of token.
std::vector<Ranked> rank(std::span<const double> logits, double temperature) {
  std::vector<Ranked> ranked;
  for (std::size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] > -HUGE_VAL) ranked.push_back({token, logits[token]});
  }
  std::ranges::sort(ranked, {}, [](const Ranked& entry) { return std::pair(-entry.logit, entry.token); });
  while (!ranked.empty() && ranked.front().logit == HUGE_VAL && ranked.back().logit < HUGE_VAL)
    ranked.pop_back();
  double so_far = 0;
  for (std::size_t i = 0; i < ranked.size(); ++i) {
    Ranked& entry = ranked[i];
    const bool ties = i > 0 && entry.logit == ranked[i - 1].logit;
    entry.weight =
        entry.logit == ranked[0].logit ? 1 : std::exp((entry.logit - ranked[0].logit) / temperature);
    entry.count_above = ties ? ranked[i - 1].count_above : i;
    entry.weight_above = ties ? ranked[i - 1].weight_above : so_far;
    so_far += entry.weight;
  }
  return ranked;
}

}  // namespace

SampleReference::SampleReference(std::span<const double> logits, const SampleParams& params)
    : probability(logits.size()), allowed(logits.size()) {
  std::vector<Ranked> ranked = rank(logits, params.temperature);
  valid =
      !ranked.empty() && params.temperature >= 0 && !std::isnan(params.top_p) && !std::isnan(params.min_p);
  if (!valid || params.temperature == 0) {
    const std::size_t token = valid ? ranked.front().token : 0;
    probability[token] = 1;
    allowed[token] = true;
    return;
  }
  const auto in_top_k = [&](const Ranked& entry) {
    return params.top_k <= 0 || std::cmp_less(entry.count_above, params.top_k);
  };
  double total = 0;
  for (const Ranked& entry : ranked) total += params.joint || in_top_k(entry) ? entry.weight : 0;
  const auto kept = [&](const Ranked& entry, double slack) {
    const bool in_top_p =
        params.top_p >= 1 || entry.count_above == 0 || entry.weight_above / total < params.top_p + slack;
    return in_top_k(entry) && in_top_p && entry.weight >= std::min<double>(params.min_p, 1) * (1 - slack);
  };
  for (const Ranked& entry : ranked) {
    allowed[entry.token] = kept(entry, kTolerance);
    probability[entry.token] = kept(entry, 0) ? entry.weight : 0;
  }
  const double sum = std::reduce(probability.begin(), probability.end());
  for (double& each : probability) each /= sum;
}

::testing::AssertionResult follows(const std::vector<std::int32_t>& tokens,
                                   const SampleReference& reference) {
  std::vector<double> counts(reference.allowed.size());
  for (const std::int32_t token : tokens) {
    if (token < 0 || token >= std::ssize(counts) || !reference.allowed[token]) {
      return ::testing::AssertionFailure() << "token " << token << " is outside the kept set";
    }
    ++counts[token];
  }
  // Tokens are pooled into cells large enough for the test: by probability, and again by position.
  std::vector<std::size_t> by_position(counts.size());
  std::iota(by_position.begin(), by_position.end(), 0);
  std::vector<std::size_t> by_probability = by_position;
  std::ranges::sort(by_probability, {},
                    [&](std::size_t token) { return std::pair(reference.probability[token], token); });
  const auto draws = static_cast<double>(tokens.size());
  for (const auto& order : {by_probability, by_position}) {
    std::vector<std::pair<double, double>> cells(1);  // expected and seen
    for (const std::size_t token : order) {
      if (cells.back().first >= 20) cells.emplace_back();
      cells.back().first += draws * reference.probability[token];
      cells.back().second += counts[token];
    }
    if (cells.size() > 1 && cells.back().first < 5) {
      const auto [expected, seen] = cells.back();
      cells.pop_back();
      cells.back() = {cells.back().first + expected, cells.back().second + seen};
    }
    if (cells.size() == 1) continue;
    double chi_square = 0;
    for (const auto& [expected, seen] : cells) chi_square += (seen - expected) * (seen - expected) / expected;
    // Wilson and Hilferty's cube root is close to normal; 4.5 deviations is 3 in a million.
    const auto freedom = static_cast<double>(cells.size() - 1);
    const double variance = 2 / (9 * freedom);
    const double deviations = (std::cbrt(chi_square / freedom) - (1 - variance)) / std::sqrt(variance);
    if (deviations > 4.5)
      return ::testing::AssertionFailure()
             << "chi-square is " << chi_square << " on " << freedom << " degrees of freedom";
  }
  return ::testing::AssertionSuccess();
}

}  // namespace kiln::test
