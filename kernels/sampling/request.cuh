// What is asked of one draw.
#pragma once

#include "filters.cuh"
#include "race.cuh"
#include "weights.cuh"

namespace kiln::sampling {

struct Request {
  Filters filters;
  Noise noise;
  float inverse_temperature;
  bool greedy;
  bool wants_probability;
  bool is_refused;  // for a fault among the row's parameters, other than the filters

  // Probabilities have no temperature.
  static KILN_DEVICE Request for_probabilities(Filters filters, Noise noise) {
    return {.filters = filters,
            .noise = noise,
            .inverse_temperature = 1.0f,
            .greedy = false,
            .wants_probability = false,
            .is_refused = false};
  }

  KILN_DEVICE bool proposes() const { return !greedy && !filters.has_top_k(); }
  KILN_DEVICE bool weighs_row() const { return wants_probability | (!greedy & filters.needs_row_mass()); }

  // A token that min-p drops has no entry. A greedy race has no noise, so the lowest of the tied tokens wins
  // it.
  KILN_DEVICE u64 entry_of(float value, int token, const Scale& scale) const {
    const float score = race_score(scale.log2_weight(value), noise.bits(token / 4u), token);
    return scale.has_share_of_top(value, filters.least_share()) ? race_entry(greedy ? 0.0f : score, token)
                                                                : 0;
  }
};

// If none of these is, the request can be made while the previous kernel is still running.
template <class... Values>
KILN_DEVICE bool any_in_memory(const PerRow<Values>&... parameters) {
  return ((parameters.data != nullptr) || ...);
}

}  // namespace kiln::sampling
