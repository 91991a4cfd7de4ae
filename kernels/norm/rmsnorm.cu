// y = x / sqrt(mean(x^2) + epsilon) * (weight + weight_offset), after adding a residual if there is one.
//
// The weight is applied before the sum of squares is known, so that its load overlaps that of x. row.cuh says
// how threads share a row.
#include "row.cuh"

KILN_DEVICE void weigh(const Call& call, const Share::Held<R>& values, int chunk, Floats& products) {
  const auto weights = load_or(1.0f, call.weight, share_of(chunk, n_of(call)));
#pragma unroll
  for (int i = 0; i < kHeld; ++i) products[i] = values[i] * (weights[i] + call.weight_offset);
}

extern "C" __global__ void __launch_bounds__(THREADS) rmsnorm(const Call call) {
  await_previous_kernel();
  const Row row(call);
  Floats products;
  float squares = 0.0f;
  float largest = 0.0f;
#pragma unroll 1
  for (int chunk = 0; chunk < chunks_of(call); ++chunk) {
    const Share::Held<R> values = row.load_first(chunk);
    if (kHoldsRow || row.fits_scale()) weigh(call, values, chunk, products);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) squares = fmaf(values[i], values[i], squares);
    if (row.fits_scale()) largest = fmaxf(largest, largest_size(products));
  }

  const float inverse_rms = inverse_rms_of(mean_of(call, squares), call.epsilon);
  const float factor = inverse_rms / row.settle_scale(largest, inverse_rms);
#pragma unroll 1
  for (int chunk = 0; chunk < chunks_of(call); ++chunk) {
    if constexpr (!kHoldsRow) weigh(call, row.load_again(row.share(chunk)), chunk, products);
    row.store(row.share(chunk), products, factor);
  }
}
