// What a thread sums for its two rows of one head, and how that reaches the outputs.
#pragma once

#include "kiln/tile/store.cuh"
#include "workspace.cuh"

// The widths are QK_WIDTH and V_WIDTH, rounded up as the products need.
template <class Pass, int QK_COLUMNS, int V_COLUMNS>
struct Accumulators {
  template <class AnyCall>
  KILN_DEVICE void store(const AnyCall& call, const Job& job, int head) const {
    const float scale = 1.0f / static_cast<float>(call.max_seq_len);
    if constexpr (Pass::kRowsAreKeys) {
      if constexpr (Pass::kSumsValues) store(values, v_size(call), scale, dv_of(call), job, head);
      if constexpr (Pass::kSumsGradients)
        store(gradients, qk_size(call), scale * call.alpha, dk_of(call), job, head);
    } else if constexpr (Pass::kSumsValues) {
      store(values, v_size(call), scale, out_of(call), job, head);
    } else {
      store(gradients, qk_size(call), scale * call.alpha, dq_of(call), job, head);
    }
  }

  // The compiler drops the one that a pass does not use.
  UnitTile<V_COLUMNS> values = {};
  UnitTile<QK_COLUMNS> gradients = {};

 private:
  template <class Sums>
  static KILN_DEVICE void store(const Sums& sums, int columns, float scale, Jagged<T> output, const Job& job,
                                int head) {
    const kiln::GlobalTile<T> to = output.tile(Pass::Rows::start(job.sequence), job.sequence,
                                               job.first_row + Fragment::first_row_of_unit(), head, columns);
    const auto scaled = [&](int i) { return sums[i] * scale; };
    if constexpr (TENSOR_CORES)
      kiln::store_aligned_tile<Sums>(to, scaled);
    else
      kiln::store_tile<Sums>(to, scaled);
  }
};
