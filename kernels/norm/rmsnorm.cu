// y = x / sqrt(mean(x^2) + epsilon) * weight, after adding a residual if there is one.
//
// LANES threads have a row: part of a wave, or the whole block. Each holds HELD vectors of it in registers
// from the sum to the store. A row that needs several such CHUNKS is read again instead.
#include "kiln/block.cuh"
#include "kiln/math.cuh"
#include "kiln/overlap.cuh"
#include "kiln/rms.cuh"
#include "kiln/vector.cuh"

using namespace kiln;

using Piece = Vector<T>;
using Chunk = Piece[HELD];
constexpr int kHeld = HELD * Piece::kSize;
using Products = float[kHeld];

KILN_DEVICE float element(const Chunk& pieces, int i) { return pieces[i / Piece::kSize][i % Piece::kSize]; }

KILN_DEVICE int start_of(int chunk, int piece) {
  return ((chunk * HELD + piece) * LANES + threadIdx.x % LANES) * Piece::kSize;
}

// Zeros past `size`.
KILN_DEVICE void load(const T* row, int size, int chunk, Chunk& pieces) {
#pragma unroll
  for (int p = 0; p < HELD; ++p) pieces[p] = Piece::load_within(row, start_of(chunk, p), size, T(0.0f));
}

KILN_DEVICE void weigh(const Chunk& values, const T* weight, int chunk, Products& products) {
  Chunk weights;
  load(weight, N, chunk, weights);
#pragma unroll
  for (int i = 0; i < kHeld; ++i) products[i] = element(values, i) * element(weights, i);
}

KILN_DEVICE float largest_size(const Products& products) {
  float largest = 0.0f;
#pragma unroll
  for (const float product : products) largest = fmaxf(largest, fabsf(product));
  return largest;
}

// The sum is rounded before it is normalised, as it would be by an addition of its own.
KILN_DEVICE void add_to_residual(T* residual, int size, int chunk, Chunk& pieces) {
  Chunk others;
  load(residual, size, chunk, others);
#pragma unroll
  for (int p = 0; p < HELD; ++p) {
    pieces[p] = Piece::of([&](int i) { return pieces[p][i] + others[p][i]; });
    pieces[p].store_within(residual, start_of(chunk, p), size);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) rmsnorm(const Call call) {
  await_previous_kernel();
  const i64 place = i64{blockIdx.x} * (THREADS / LANES) + threadIdx.x / LANES;
  const i64 row = min(place, call.M - 1);
  const int size = place == row ? N : 0;  // lanes past the last row still join the reductions
  const T* x = call.x + row * call.x_stride;
  T* residual = call.residual != nullptr ? call.residual + row * call.residual_stride : nullptr;
  const bool fits_scale = sizeof(O) == 1 && call.fit_scales;

  Chunk values;
  Products products;
  float squares = 0.0f;
  float largest = 0.0f;
#pragma unroll 1
  for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    load(x, size, chunk, values);
    if (residual != nullptr) add_to_residual(residual, size, chunk, values);
    if (CHUNKS == 1 || fits_scale) weigh(values, call.weight, chunk, products);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) squares = fmaf(element(values, i), element(values, i), squares);
    if (fits_scale) largest = fmaxf(largest, largest_size(products));
  }

  const float inverse_rms = inverse_rms_of(group_reduce<LANES>(squares, Sum{}, 0.0f) / N, call.epsilon);
  float scale = call.scale[row];
  if (fits_scale) scale = scale_that_fits<O>(group_reduce<LANES>(largest, Max{}, 0.0f) * inverse_rms);
  if (call.scales != nullptr && size > 0 && threadIdx.x % LANES == 0) call.scales[row] = scale;

  const float factor = inverse_rms / scale;
#pragma unroll 1
  for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    if constexpr (CHUNKS > 1) {
      load(residual != nullptr ? residual : x, size, chunk, values);
      weigh(values, call.weight, chunk, products);
    }
#pragma unroll
    for (int p = 0; p < HELD; ++p) {
      const auto output = [&](int i) { return products[p * Piece::kSize + i] * factor; };
      Vector<O, Piece::kSize>::of(output).store_within(call.y + row * call.y_stride, start_of(chunk, p),
                                                       size);
    }
  }
}
