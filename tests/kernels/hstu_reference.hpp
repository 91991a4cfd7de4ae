// HSTU attention and its gradients in f64, a pair at a time, straight from the rules in docs/hstu.md.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace kiln::test {

using Integers = std::vector<std::int64_t>;

struct TimeRule {
  bool is_log = false;
  float incr = 60;
  float div = 1;
  float delta = 0;
};

// An optional tensor that is empty is not given.
struct HstuProblem {
  std::int64_t tokens() const { return std::ssize(v) / (heads * v_size); }
  std::int64_t batch() const { return std::ssize(offsets) - 1; }

  std::int64_t heads = 0, qk_size = 0, v_size = 0;
  int max_seq_len = 0, window = 0, context = 0;
  float alpha = 0;
  TimeRule time{};
  Integers offsets{}, targets{}, timestamps{};
  std::vector<double> q{}, k{}, v{}, dout{}, ts_weights{}, pos_weights{};
  bool causal = true;
};

// By the names of the modules' outputs.
using HstuResults = std::map<std::string, std::vector<double>>;

HstuResults hstu_reference(const HstuProblem& problem);

}  // namespace kiln::test
