#include "tests/kernels/hstu_reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::test {
namespace {

class SequenceRules {
 public:
  SequenceRules(const HstuProblem& problem, std::int64_t number)
      : problem_(problem),
        first_time_(number * (problem.max_seq_len + 1)),
        shift_(std::max(problem.context - 1, 0)),
        last_(problem.offsets[number + 1] - problem.offsets[number] - shift_ -
              (problem.targets.empty() ? 0 : problem.targets[number])) {}

  bool is_visible(std::int64_t i, std::int64_t j) const {
    const std::int64_t distance =
        problem_.causal ? position(i) - position(j) : std::abs(position(i) - position(j));
    return i == j || (distance > 0 && (problem_.window == 0 || distance <= problem_.window)) ||
           (problem_.context > 0 && position(i) == 0 && position(j) < last_);
  }

  std::size_t time_bucket(std::int64_t i, std::int64_t j) const {
    const TimeRule& rule = problem_.time;
    const std::int64_t* times = &problem_.timestamps[first_time_];
    const auto difference =
        static_cast<long double>(problem_.causal ? times[i + 1] - times[j] : times[i] - times[j + 1]);
    const long double x = std::max(difference + rule.delta, 1e-6L) / rule.incr;
    const long double level = std::floor((rule.is_log ? std::log(x) : std::sqrt(x)) / rule.div);
    return static_cast<std::size_t>(std::clamp<long double>(level, 0, problem_.ts_weights.size() - 1));
  }

  std::size_t position_bucket(std::int64_t i, std::int64_t j) const {
    const std::int64_t middle = std::ssize(problem_.pos_weights) / 2;
    return std::clamp<std::int64_t>(middle - (position(i) - position(j)), 0, 2 * middle);
  }

 private:
  std::int64_t position(std::int64_t i) const {
    return std::min(std::max<std::int64_t>(i - shift_, 0), last_);
  }

  const HstuProblem& problem_;
  std::int64_t first_time_, shift_, last_;
};

void add_scaled(double* sums, double factor, const double* values, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) sums[i] += factor * values[i];
}

struct Sums {
  // Of one head; `query` and `key` count rows of the tensors. Returns the score's gradient.
  double add_pair(const HstuProblem& p, std::int64_t query, std::int64_t key, double bias) {
    const double* q = &p.q[query * p.qk_size];
    const double* k = &p.k[key * p.qk_size];
    const double* v = &p.v[key * p.v_size];
    const double* dout = &p.dout[query * p.v_size];
    const double score = (p.alpha * std::inner_product(q, q + p.qk_size, k, 0.0)) + bias;
    const double sigmoid = 1 / (1 + std::exp(-score));
    const double weight = score * sigmoid / p.max_seq_len;
    const double gradient = std::inner_product(v, v + p.v_size, dout, 0.0) * sigmoid *
                            (1 + (score * (1 - sigmoid))) / p.max_seq_len;
    add_scaled(&out[query * p.v_size], weight, v, p.v_size);
    add_scaled(&dv[key * p.v_size], weight, dout, p.v_size);
    add_scaled(&dq[query * p.qk_size], p.alpha * gradient, k, p.qk_size);
    add_scaled(&dk[key * p.qk_size], p.alpha * gradient, q, p.qk_size);
    return gradient;
  }

  void add_sequence(const HstuProblem& p, std::int64_t number) {
    const SequenceRules rules(p, number);
    const std::int64_t start = p.offsets[number];
    const std::int64_t length = p.offsets[number + 1] - start;
    for (std::int64_t pair = 0; pair < length * length; ++pair) {
      const std::int64_t i = pair / length;
      const std::int64_t j = pair % length;
      if (!rules.is_visible(i, j)) continue;
      const double bias = (d_ts.empty() ? 0 : p.ts_weights[rules.time_bucket(i, j)]) +
                          (d_pos.empty() ? 0 : p.pos_weights[rules.position_bucket(i, j)]);
      double gradient = 0;
      for (std::int64_t head = 0; head < p.heads; ++head)
        gradient += add_pair(p, ((start + i) * p.heads) + head, ((start + j) * p.heads) + head, bias);
      if (!d_ts.empty()) d_ts[rules.time_bucket(i, j)] += gradient;
      if (!d_pos.empty()) d_pos[rules.position_bucket(i, j)] += gradient;
    }
  }

  std::vector<double> out, dq, dk, dv, d_ts, d_pos;
};

}  // namespace

HstuResults hstu_reference(const HstuProblem& problem) {
  const auto zeros = [](const std::vector<double>& like) { return std::vector<double>(like.size()); };
  Sums sums{zeros(problem.v), zeros(problem.q),          zeros(problem.k),
            zeros(problem.v), zeros(problem.ts_weights), zeros(problem.pos_weights)};
  for (std::int64_t number = 0; number < problem.batch(); ++number) sums.add_sequence(problem, number);
  HstuResults results{{"out", sums.out}, {"dq", sums.dq}, {"dk", sums.dk}, {"dv", sums.dv}};
  if (!sums.d_ts.empty()) results["d_ts_weights"] = sums.d_ts;
  if (!sums.d_pos.empty()) results["d_pos_weights"] = sums.d_pos;
  return results;
}

}  // namespace kiln::test
