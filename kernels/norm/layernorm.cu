// y = (x - mean) / sqrt(variance + epsilon) * weight + bias, after adding a residual if there is one.
//
// The mean comes first, and then the squared deviations from it. Taking the squared mean from the mean square
// would cancel in a row that is far from zero. row.cuh says how threads share a row.
#include "row.cuh"

struct Moments {
  float mean;
  float inverse_deviation;
};

KILN_DEVICE void normalize(const Call& call, const Share::Held<R>& values, Moments moments, int chunk,
                           Floats& results) {
  const auto weights = load_or(1.0f, call.weight, chunk), biases = load_or(0.0f, call.bias, chunk);
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const float result = fmaf((values[i] - moments.mean) * moments.inverse_deviation, weights[i], biases[i]);
    results[i] =
        sizeof(O) > 1 || share_of(chunk, N).has(i) ? result : 0.0f;  // The scale is fitted to all of these.
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) layernorm(const Call call) {
  await_previous_kernel();
  const Row row(call);
  Share::Held<R> held;
  const auto values_of = [&](int chunk) { return CHUNKS == 1 ? held : row.load_again(chunk); };

  float sum = 0.0f;
#pragma unroll 1
  for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    held = row.load_first(chunk);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) sum += held[i];
  }
  const float mean = mean_of(sum);

  float squares = 0.0f;
#pragma unroll 1
  for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    const Share::Held<R> values = values_of(chunk);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const float deviation = share_of(chunk, N).has(i) ? values[i] - mean : 0.0f;
      squares = fmaf(deviation, deviation, squares);
    }
  }
  const Moments moments{mean, inverse_rms_of(mean_of(squares), call.epsilon)};

  Floats results;
  float largest = 0.0f;
#pragma unroll 1
  for (int chunk = 0; chunk < CHUNKS && (CHUNKS == 1 || row.fits_scale()); ++chunk) {
    normalize(call, values_of(chunk), moments, chunk, results);
    largest = fmaxf(largest, largest_size(results));
  }

  // fmaxf has dropped any NaN, so a spoilt row's scale gets one from here.
  const float factor =
      1.0f / row.settle_scale(largest, moments.inverse_deviation >= 0.0f ? 1.0f : moments.inverse_deviation);
#pragma unroll 1
  for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    if constexpr (CHUNKS > 1) normalize(call, row.load_again(chunk), moments, chunk, results);
    row.store(chunk, results, factor);
  }
}
