// The epilogue for COUNT neighbouring outputs of one row, which reads what it needs from global memory.
#pragma once

#include "epilogue.cuh"

template <int COUNT>
struct RunHolder {
  static constexpr int kCount = COUNT;

  KILN_DEVICE Position position(int i) const {
    return {first.batch, first.m, min(first.n + i, columns_of_y(call) - 1), first.end};
  }
  KILN_DEVICE float a_scale(int) const { return a_scale_at(call, first); }
  KILN_DEVICE ScaleAndBias scale_and_bias(int part, int i) const {
    return ScaleAndBias::of(call, position(i), part);
  }

  KILN_DEVICE void add_residual(float (&values)[COUNT]) const {
    const auto residual =
        kiln::Vector<O, COUNT>::load_within(residual_row(call, first), first.n, columns_of_y(call), O(0.0f));
#pragma unroll
    for (int i = 0; i < COUNT; ++i) values[i] += residual[i];
  }

  const Call& call;
  Position first;
};

// As far as the run is in y. `sum(part, i)` gives its sums.
template <int COUNT, class SumOf>
KILN_DEVICE void store_run(const Call& call, Position first, SumOf sum) {
  const u32 columns = columns_of_y(call);
  if (first.m >= first.end || first.n >= columns) return;
  const RunHolder<COUNT> holder{call, first};
  const auto outputs = outputs_of(call, holder, sum);
  kiln::Vector<O, COUNT>::of([&](int i) {
    return outputs.parts[0][i];
  }).store_within(y_row(call, first), first.n, columns);
}
