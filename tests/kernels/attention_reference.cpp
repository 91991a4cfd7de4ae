#include "tests/kernels/attention_reference.hpp"

#include <cmath>
#include <numeric>

namespace kiln::test {
namespace {

double value_or(const Numbers& values, int i, double otherwise) {
  return values.empty() ? otherwise : values[i];
}

double attention_logit(const AttentionProblem& problem, const double* q, AttentionPair pair) {
  if (!problem.shows(pair.position, pair.key)) return -HUGE_VAL;
  const AttentionRules& rules = problem.rules;
  const AttentionSequence& sequence = problem.sequences[pair.sequence];
  const std::ptrdiff_t kv_head = pair.head / (problem.heads / problem.kv_heads);
  double s =
      std::inner_product(q, q + problem.size, sequence.k[pair.key].begin() + (kv_head * problem.size), 0.0);
  if (problem.is_mla)
    s = std::inner_product(q + problem.size, q + problem.query_size(), sequence.v[pair.key].begin(), s);
  s *= (rules.scale != 0 ? rules.scale : 1 / std::sqrt(problem.size)) *
       value_or(rules.k_scale, static_cast<int>(kv_head), 1);
  if (rules.softcap != 0) s = rules.softcap * std::tanh(s / rules.softcap);
  s -= value_or(rules.slopes, pair.head, 0) * std::abs(pair.position - pair.key);
  return problem.hook ? problem.hook(pair, s) : s;
}

// Returns the lse.
double attend_one_row(const AttentionProblem& problem, const double* q, AttentionPair pair, double* out) {
  const Rows& values = problem.sequences[pair.sequence].v;
  Numbers logits;
  for (pair.key = 0; pair.key < std::ssize(values); ++pair.key)
    logits.push_back(attention_logit(problem, q, pair));
  logits.push_back(value_or(problem.rules.sinks, pair.head, -HUGE_VAL));
  const double largest = std::ranges::max(logits);
  if (largest == -HUGE_VAL) return largest;
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - largest);
  const int kv_head = pair.head / (problem.heads / problem.kv_heads);
  for (std::size_t key = 0; key < values.size(); ++key) {
    const double weight =
        std::exp(logits[key] - largest) / total * value_or(problem.rules.v_scale, kv_head, 1);
    for (int i = 0; i < problem.value_size && weight != 0; ++i)
      out[i] += weight * values[key][(kv_head * problem.value_size) + i];
  }
  return largest + std::log(total);
}

}  // namespace

bool AttentionProblem::shows(int position, int key) const {
  return (!rules.causal || key <= position) &&
         (rules.window_left < 0 || position - key <= rules.window_left) &&
         (rules.window_right < 0 || key - position <= rules.window_right);
}

AttentionResults attention_reference(const AttentionProblem& problem) {
  AttentionResults results;
  const auto add_rows = [&](std::size_t count) {
    results.out.insert(results.out.end(), count,
                       Numbers(static_cast<std::size_t>(problem.heads) * problem.value_size));
    results.lse.insert(results.lse.end(), count, Numbers(problem.heads, -HUGE_VAL));
  };
  add_rows(problem.rows_before);
  for (int number = 0; number < std::ssize(problem.sequences); ++number) {
    const AttentionSequence& sequence = problem.sequences[number];
    auto position = static_cast<int>(std::ssize(sequence.k) - std::ssize(sequence.q));
    for (const Numbers& q : sequence.q) {
      const auto token = static_cast<int>(results.out.size());
      add_rows(1);
      for (int head = 0; head < problem.heads; ++head) {
        const std::size_t index = head;
        results.lse[token][head] =
            attend_one_row(problem, &q[index * problem.query_size()], {number, head, token, position, 0},
                           &results.out[token][index * problem.value_size]);
      }
      ++position;
    }
  }
  add_rows(problem.rows_after);
  return results;
}

}  // namespace kiln::test
