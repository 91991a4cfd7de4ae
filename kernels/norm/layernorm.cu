// y = (x - mean) / sqrt(variance + epsilon) * weight + bias, after adding a residual if there is one.
//
// The mean comes first, and then the squared deviations from it. Taking the squared mean from the mean square
// would cancel in a row that is far from zero. row.cuh says how threads share a row.
#include "row.cuh"

struct Moments {
  float mean;
  float inverse_deviation;
};

// The weights and biases for one piece of a row.
struct Terms {
  template <class Piece>
  static KILN_DEVICE Terms of(const Call& call, Piece piece) {
    return {load_or(1.0f, call.weight, piece).pieces[0], load_or(0.0f, call.bias, piece).pieces[0]};
  }

  Share::Held<W>::Piece weights, biases;
};

// Calls `use(piece, results)` for one piece after another. A thread that held all of its weights, biases and
// results would leave room for too few others to keep memory busy.
template <class Use>
KILN_DEVICE void normalize(const Call& call, const Row& row, int chunk, const Share::Held<R>& held,
                           Moments moments, Use use) {
  const auto finish = [&](auto piece, Share::Held<R>::Piece values, Terms terms) {
    float results[Vector<T>::kSize];
#pragma unroll
    for (int i = 0; i < Vector<T>::kSize; ++i) {
      const float normal = (values[i] - moments.mean) * moments.inverse_deviation;
      // The scale is fitted to all of these.
      results[i] = sizeof(O) > 1 || piece.has(i) ? fmaf(normal, terms.weights[i], terms.biases[i]) : 0.0f;
    }
    use(piece, results);
  };
  const Share share = row.share(chunk);
  if (row.stores_whole_pieces() && share.has_whole_pieces(call.weight) && share.has_whole_pieces(call.bias)) {
    Terms next = Terms::of(call, share.only<Whole::kAlways>(0));
#pragma unroll
    for (int p = 0; p < HELD; ++p) {
      const Terms terms = next;
      if (p + 1 < HELD) next = Terms::of(call, share.only<Whole::kAlways>(p + 1));
      finish(share.only<Whole::kAlways>(p), held.pieces[p], terms);
    }
  } else {
#pragma unroll 1
    for (int p = 0; p < HELD; ++p) {
      const auto piece = share.only<Whole::kSeldom>(p);
      finish(piece, row.load_again(piece).pieces[0], Terms::of(call, piece));
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS) layernorm(const Call call) {
  await_previous_kernel();
  const Row row(call);
  Share::Held<R> held;
  const auto values_of = [&](int chunk) { return kHoldsRow ? held : row.load_again(row.share(chunk)); };

  float sum = 0.0f;
#pragma unroll 1
  for (int chunk = 0; chunk < chunks_of(call); ++chunk) {
    held = row.load_first(chunk);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) sum += held[i];
  }
  const float mean = mean_of(call, sum);
  held.keep_packed();

  float squares = 0.0f;
#pragma unroll 1
  for (int chunk = 0; chunk < chunks_of(call); ++chunk) {
    const Share::Held<R> values = values_of(chunk);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const float deviation = share_of(chunk, n_of(call)).has(i) ? values[i] - mean : 0.0f;
      squares = fmaf(deviation, deviation, squares);
    }
  }
  const Moments moments{mean, inverse_rms_of(mean_of(call, squares), call.epsilon)};
  held.keep_packed();

  float largest = 0.0f;
#pragma unroll 1
  for (int chunk = 0; chunk < chunks_of(call) && row.fits_scale(); ++chunk) {
    normalize(call, row, chunk, values_of(chunk), moments,
              [&](auto, const auto& results) { largest = fmaxf(largest, largest_size(results)); });
  }

  // fmaxf has dropped any NaN, so a spoilt row's scale gets one from here.
  const float factor =
      1.0f / row.settle_scale(largest, moments.inverse_deviation >= 0.0f ? 1.0f : moments.inverse_deviation);
#pragma unroll 1
  for (int chunk = 0; chunk < chunks_of(call); ++chunk) {
    normalize(call, row, chunk, values_of(chunk), moments,
              [&](auto piece, const auto& results) { row.store(piece, results, factor); });
  }
}
