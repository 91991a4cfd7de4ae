// The way from sums to outputs. Every kernel hands each thread's sums to `epilogue`, which is a hook: the
// built-in one is usual_epilogue.cuh, and docs/gemm.md shows another.
#pragma once

#include "call.cuh"
#include "kiln/activation.cuh"

// A thread's values for Holder::kCount outputs, with so many parts each. The kernel's Holder says where they
// lie, and has the quickest way to their scales, bias and residual.
template <class Holder, int PARTS_EACH>
struct Values {
  static constexpr int kCount = Holder::kCount;

  // Each value becomes `change(value, position)`. While there are two parts, the position's n is the row of
  // w.
  template <class Change>
  KILN_DEVICE Values map(Change change) const {
    Values changed{holder, {}};
#pragma unroll
    for (int i = 0; i < PARTS_EACH * kCount; ++i) {
      Position at = holder.position(i % kCount);
      if constexpr (PARTS_EACH > 1) at.n = row_of_w(holder.call, i / kCount, at.n);
      changed.parts[i / kCount][i % kCount] = change(parts[i / kCount][i % kCount], at);
    }
    return changed;
  }

  Holder holder;
  float parts[PARTS_EACH][kCount];
};

template <class Holder>
KILN_DEVICE Values<Holder, PARTS> with_scales_and_bias(const Call& call, Values<Holder, PARTS> sums) {
  if (!ScaleAndBias::are_needed(call)) return sums;
#pragma unroll
  for (int part = 0; part < PARTS; ++part) {
#pragma unroll
    for (int i = 0; i < Holder::kCount; ++i) {
      const ScaleAndBias of_w = sums.holder.scale_and_bias(part, i);
      sums.parts[part][i] = sums.parts[part][i] * sums.holder.a_scale(i) * of_w.scale + of_w.bias;
    }
  }
  return sums;
}

template <class Holder>
KILN_DEVICE Values<Holder, 1> with_activation(const Call& call, Values<Holder, PARTS> sums) {
  if constexpr (PARTS == 1)
    kiln::activate<ERF>(call, sums.parts[0]);
  else
    kiln::apply_gates<ERF>(call, sums.parts[0], sums.parts[PARTS - 1]);
  Values<Holder, 1> outputs{sums.holder, {}};
#pragma unroll
  for (int i = 0; i < Holder::kCount; ++i) outputs.parts[0][i] = sums.parts[0][i];
  return outputs;
}

template <class Holder>
KILN_DEVICE Values<Holder, 1> with_residual(const Call&, Values<Holder, 1> outputs) {
  if constexpr (RESIDUAL) {
    if (has_residual(outputs.holder.call)) outputs.holder.add_residual(outputs.parts[0]);
  }
  return outputs;
}

template <class Holder>
KILN_DEVICE Values<Holder, 1> usual_epilogue(const Call& call, const Values<Holder, PARTS>& sums) {
  return with_residual(call, with_activation(call, with_scales_and_bias(call, sums)));
}

#include "kiln/hooks/epilogue"

// `sum(part, i)` gives each of the thread's sums. Only a whole sum is converted, so that one of integers is
// rounded once.
template <class Holder, class SumOf>
KILN_DEVICE Values<Holder, 1> outputs_of(const Call& call, const Holder& holder, SumOf sum) {
  Values<Holder, PARTS> sums{holder, {}};
#pragma unroll
  for (int i = 0; i < PARTS * Holder::kCount; ++i)
    sums.parts[i / Holder::kCount][i % Holder::kCount] =
        static_cast<float>(sum(i / Holder::kCount, i % Holder::kCount));
  static_assert(kiln::kIsSame<decltype(epilogue(call, sums)), Values<Holder, 1>>,
                "the epilogue must return one value for each output; with a gate, call with_activation or "
                "usual_epilogue");
  return epilogue(call, sums);
}
