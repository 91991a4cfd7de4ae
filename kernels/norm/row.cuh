// A row of a normalisation, as the threads that share it see it.
//
// LANES threads have a row: part of a wave, or the whole block. Each holds HELD pieces of it in registers
// from the first sum to the store. A row that needs several such chunks is read again instead.
#pragma once

#include "kiln/block.cuh"
#include "kiln/math.cuh"
#include "kiln/overlap.cuh"
#include "kiln/rms.cuh"
#include "kiln/row.cuh"
#include "kiln/size.cuh"

using namespace kiln;

// A piece is sixteen bytes of x, and as many elements of a tensor of another type.
using Share = RowShare<Vector<T>::kSize, HELD,
                       kIsMultiple<FIXED_N, Vector<T>::kSize> ? Whole::kUsually : Whole::kSeldom>;
constexpr int kHeld = Share::kCount;
using Floats = float[kHeld];

constexpr bool kHoldsRow = FIXED_CHUNKS == 1;

KILN_DEVICE int n_of(const Call& call) { return KILN_SIZE(FIXED_N, call.N); }
KILN_DEVICE int chunks_of(const Call& call) {
  return KILN_SIZE(FIXED_CHUNKS, cdiv(n_of(call), LANES * kHeld));
}

KILN_DEVICE Share share_of(int chunk, int size) { return Share::of(threadIdx.x % LANES, LANES, size, chunk); }

// For a weight or a bias, which may be left out.
template <class AnyShare>
KILN_DEVICE auto load_or(float fallback, const W* vector, AnyShare share) {
  if (vector == nullptr) share.size = 0;
  return share.load(vector, fallback);
}

KILN_DEVICE float mean_of(const Call& call, float sum) {
  return group_reduce<LANES>(sum, Sum{}, 0.0f) / max(n_of(call), 1);
}

template <int COUNT>
KILN_DEVICE float largest_size(const float (&values)[COUNT]) {
  float largest = 0.0f;
#pragma unroll
  for (const float value : values) largest = fmaxf(largest, fabsf(value));
  return largest;
}

class Row {
 public:
  // Lanes past the last row have an empty one, and still join the reductions.
  KILN_DEVICE explicit Row(const Call& call)
      : call_(call),
        is_real_(place() < call.M),
        row_(min(place(), call.M - 1)),
        x_(call.x[row_]),
        residual_(call.residual[row_]),
        y_(call.y[row_]) {}

  KILN_DEVICE Share share(int chunk) const { return share_of(chunk, is_real_ ? n_of(call_) : 0); }
  KILN_DEVICE bool stores_whole_pieces() const { return share_of(0, n_of(call_)).has_whole_pieces(y_); }
  KILN_DEVICE bool fits_scale() const { return sizeof(O) == 1 && call_.fit_scales; }

  // It adds x to the residual, if there is one. The sum is rounded, as it would be by an addition of its own.
  KILN_DEVICE Share::Held<R> load_first(int chunk) const {
    if (!adds()) return load_again(share(chunk));
    const auto x = share(chunk).load(x_);
    const auto earlier = share(chunk).load(residual_);
    const auto sums = Share::Held<R>::of([&](int i) { return x[i] + earlier[i]; });
    share(chunk).store(sums, residual_);
    return sums;
  }

  // Without a residual, R is T.
  template <class AnyShare>
  KILN_DEVICE typename AnyShare::template Held<R> load_again(AnyShare share) const {
    return share.load(adds() ? residual_ : reinterpret_cast<const R*>(x_));
  }

  // What y is divided by. A fitted scale is for `factor` times the largest of the lanes' sizes.
  KILN_DEVICE float settle_scale(float largest, float factor) const {
    float scale = call_.scale[row_];
    if (fits_scale()) scale = scale_that_fits<O>(group_reduce<LANES>(largest, Max{}, 0.0f) * factor);
    if (call_.scales && is_real_ && threadIdx.x % LANES == 0) call_.scales[row_] = scale;
    return scale;
  }

  template <class AnyShare>
  KILN_DEVICE void store(AnyShare share, const float (&values)[AnyShare::kCount], float factor) const {
    share.store(AnyShare::template Held<O>::of([&](int i) { return values[i] * factor; }), y_);
  }

 private:
  KILN_DEVICE bool adds() const { return MAY_ADD && call_.residual; }

  static KILN_DEVICE i64 place() { return i64{blockIdx.x} * (THREADS / LANES) + threadIdx.x / LANES; }

  const Call& call_;
  bool is_real_;
  i64 row_;
  const T* x_;
  R* residual_;
  O* y_;
};
