// y = x / sqrt(mean(x^2) + epsilon) * (weight + weight_offset), after adding a residual if there is one.
//
// LANES threads have a row: part of a wave, or the whole block. Each holds HELD vectors of it in registers
// from the sum to the store. A row that needs several such CHUNKS is read again instead.
#include "kiln/block.cuh"
#include "kiln/math.cuh"
#include "kiln/overlap.cuh"
#include "kiln/rms.cuh"
#include "kiln/vector.cuh"

using namespace kiln;

// A piece is sixteen bytes of x, and as many elements of a weight or a residual of another type.
constexpr int kPiece = Vector<T>::kSize;
constexpr int kHeld = HELD * kPiece;
template <class Element>
using Chunk = Vector<Element, kPiece>[HELD];
using Products = float[kHeld];

template <class Element>
KILN_DEVICE float element(const Chunk<Element>& pieces, int i) {
  return pieces[i / kPiece][i % kPiece];
}

KILN_DEVICE int start_of(int chunk, int piece) {
  return ((chunk * HELD + piece) * LANES + threadIdx.x % LANES) * kPiece;
}

// Asking once for a row keeps the usual path free of jumps, each of which can miss the instruction cache.
template <class Element>
KILN_DEVICE bool has_whole_pieces(const Element* row) {
  return N % kPiece == 0 && Vector<Element, kPiece>::can_load(row);
}

// Where N is whole pieces, only a rare row is not aligned. Its code is kept out of line, to shorten the
// compile.
template <class Element>
KILN_OUTLINED Vector<Element, kPiece> load_rare(const Element* row, int start, int size, Element fill) {
  return Vector<Element, kPiece>::load_within(row, start, size, fill);
}

template <class Element>
KILN_OUTLINED void store_rare(Vector<Element, kPiece> piece, Element* row, int start, int size) {
  piece.store_within(row, start, size);
}

template <class Element>
KILN_DEVICE void load(const Element* row, int size, int chunk, Chunk<Element>& pieces,
                      float past_size = 0.0f) {
  using Piece = Vector<Element, kPiece>;
  if (has_whole_pieces(row)) {
#pragma unroll
    for (int p = 0; p < HELD; ++p) {
      pieces[p] = Piece::of([&](int) { return past_size; });
      if (start_of(chunk, p) < size) pieces[p] = Piece::load(row + start_of(chunk, p));
    }
  } else {
#pragma unroll
    for (int p = 0; p < HELD; ++p)
      pieces[p] = N % kPiece == 0 ? load_rare(row, start_of(chunk, p), size, Element(past_size))
                                  : Piece::load_within(row, start_of(chunk, p), size, Element(past_size));
  }
}

template <class Element>
KILN_DEVICE void store(const Chunk<Element>& pieces, Element* row, int size, int chunk) {
  if (has_whole_pieces(row)) {
#pragma unroll
    for (int p = 0; p < HELD; ++p) {
      if (start_of(chunk, p) < size)
        *reinterpret_cast<Vector<Element, kPiece>*>(row + start_of(chunk, p)) = pieces[p];
    }
  } else {
#pragma unroll
    for (int p = 0; p < HELD; ++p)
      N % kPiece == 0 ? store_rare(pieces[p], row, start_of(chunk, p), size)
                      : pieces[p].store_within(row, start_of(chunk, p), size);
  }
}

KILN_DEVICE void weigh(const Call& call, const Chunk<R>& values, int chunk, Products& products) {
  Chunk<W> weights;
  load(call.weight, call.weight != nullptr ? N : 0, chunk, weights, 1.0f);
#pragma unroll
  for (int i = 0; i < kHeld; ++i)
    products[i] = element(values, i) * (element(weights, i) + call.weight_offset);
}

KILN_DEVICE float largest_size(const Products& products) {
  float largest = 0.0f;
#pragma unroll
  for (const float product : products) largest = fmaxf(largest, fabsf(product));
  return largest;
}

// The sum is rounded before it is normalised, as it would be by an addition of its own.
KILN_DEVICE void add_to_residual(const T* x, R* residual, int size, int chunk, Chunk<R>& sums) {
  Chunk<T> addends;
  load(x, size, chunk, addends);
  load(residual, size, chunk, sums);
#pragma unroll
  for (int p = 0; p < HELD; ++p)
    sums[p] = Vector<R, kPiece>::of([&](int i) { return addends[p][i] + sums[p][i]; });
  store(sums, residual, size, chunk);
}

extern "C" __global__ void __launch_bounds__(THREADS) rmsnorm(const Call call) {
  await_previous_kernel();
  const i64 place = i64{blockIdx.x} * (THREADS / LANES) + threadIdx.x / LANES;
  const i64 row = min(place, call.M - 1);
  const int size = place == row ? N : 0;  // lanes past the last row still join the reductions
  const T* x = call.x[row];
  R* residual = call.residual[row];
  // Without a residual, R is T.
  const R* source = call.residual ? residual : reinterpret_cast<const R*>(x);
  O* y = call.y[row];
  const bool fits_scale = sizeof(O) == 1 && call.fit_scales;

  Chunk<R> values;
  Products products;
  float squares = 0.0f;
  float largest = 0.0f;
#pragma unroll 1
  for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    if (call.residual)
      add_to_residual(x, residual, size, chunk, values);
    else
      load(source, size, chunk, values);
    if (CHUNKS == 1 || fits_scale) weigh(call, values, chunk, products);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) squares = fmaf(element(values, i), element(values, i), squares);
    if (fits_scale) largest = fmaxf(largest, largest_size(products));
  }

  const float inverse_rms =
      inverse_rms_of(group_reduce<LANES>(squares, Sum{}, 0.0f) / (N > 0 ? N : 1), call.epsilon);
  float scale = call.scale[row];
  if (fits_scale) scale = scale_that_fits<O>(group_reduce<LANES>(largest, Max{}, 0.0f) * inverse_rms);
  if (call.scales && place == row && threadIdx.x % LANES == 0) call.scales[row] = scale;

  const float factor = inverse_rms / scale;
#pragma unroll 1
  for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    if constexpr (CHUNKS > 1) {
      load(source, size, chunk, values);
      weigh(call, values, chunk, products);
    }
    Chunk<O> results;
#pragma unroll
    for (int p = 0; p < HELD; ++p)
      results[p] = Vector<O, kPiece>::of([&](int i) { return products[p * kPiece + i] * factor; });
    store(results, y, size, chunk);
  }
}
