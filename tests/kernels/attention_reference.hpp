// Attention as its definition reads, in f64.
#pragma once

#include <functional>

#include "tests/support/matrix.hpp"

namespace kiln::test {

struct AttentionRules {
  float scale = 0;
  bool causal = true;
  int window_left = -1, window_right = -1;
  float softcap = 0;
  Numbers slopes{}, sinks{};     // for each head, or none
  Numbers k_scale{}, v_scale{};  // for each key head, or none
};

struct AttentionPair {
  int sequence, head, token, position, key;
};

// One sequence's rows, each of which has all its heads.
struct AttentionSequence {
  Rows q, k, v;
};

struct AttentionProblem {
  int heads = 6, kv_heads = 2, size = 64, value_size = 64;
  bool is_mla = false;  // A head of q then has a second part, which meets the values.
  AttentionRules rules{};
  std::vector<AttentionSequence> sequences{};
  int rows_before = 0, rows_after = 0;  // of q, which no sequence owns
  std::function<double(AttentionPair, double)> hook{};

  int query_size() const { return is_mla ? size + value_size : size; }
  bool shows(int position, int key) const;
};

struct AttentionResults {
  Rows out, lse;  // for each token
};

AttentionResults attention_reference(const AttentionProblem& problem);

}  // namespace kiln::test
