// y = activation(gate) * up, after a bias and clamps.
//
// LANES threads have 128 outputs of one row, which are also what shares a scale if y has 8 bits. Each starts
// all its loads before it uses any.
#include "kiln/activation.cuh"
#include "kiln/overlap.cuh"
#include "kiln/quantize.cuh"
#include "kiln/row.cuh"
#include "kiln/wave.cuh"

using namespace kiln;

constexpr int kPiece = Vector<T>::kSize;
constexpr int kCount = kScaleBlock / LANES;
using Share = RowShare<kPiece, kCount / kPiece>;

// The inputs of a thread's outputs, from a row of x or from the bias.
struct Inputs {
  KILN_DEVICE Inputs(const T* row, Share share) {
    if constexpr (gate == gate_interleaved) {
      const auto pairs =
          RowShare<2 * kPiece, kCount / kPiece>{2 * share.first, 2 * share.step, 2 * share.size}.load(row);
#pragma unroll
      for (int i = 0; i < kCount; ++i) gates[i] = pairs[2 * i], ups[i] = pairs[2 * i + 1];
    } else {
      const auto first = share.load(row), second = gate == gate_halves ? share.load(row + share.size) : first;
#pragma unroll
      for (int i = 0; i < kCount; ++i) gates[i] = first[i], ups[i] = second[i];
    }
  }

  float gates[kCount];
  float ups[kCount];
};

// Past a row's end the inputs are zeros, and so are the results.
template <class Narrow>
KILN_DEVICE float fit_to(float (&results)[kCount]) {
  if constexpr (sizeof(Narrow) == 1) {
    const Quantizer<Narrow> quantizer(wave_reduce<LANES>(largest_finite_size<kCount>(results), Max{}));
#pragma unroll
    for (float& result : results) result = quantizer(result);
    return quantizer.scale;
  }
  return 1.0f;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    gated_activation(const Call call, i64 columns, i64 blocks) {
  await_previous_kernel();
  const i64 number = i64{blockIdx.x} * (THREADS / LANES) + threadIdx.x / LANES;
  const i64 place = number / blocks;
  const int block = static_cast<int>(number - place * blocks);
  const i64 row = min(place, call.M - 1);
  // Lanes past the last row still join the reduction.
  const Share share = Share::of(threadIdx.x % LANES, LANES, place == row ? columns : 0, block);

  Inputs x(call.x[row], share);
  if (call.bias != nullptr) {
    const Inputs bias(call.bias, share);
#pragma unroll
    for (int i = 0; i < kCount; ++i) x.gates[i] += bias.gates[i], x.ups[i] += bias.ups[i];
  }
  if constexpr (gate == gate_none)
    activate<ERF>(call, x.gates);
  else
    apply_gates<ERF>(call, x.gates, x.ups);

  [[maybe_unused]] const float scale = fit_to<O>(x.gates);
  if (sizeof(O) == 1 && place == row && threadIdx.x % LANES == 0)
    call.block_scales[row * call.scales_row + block * call.scales_block] = scale;
  share.store(Share::Held<O>::of([&](int i) { return x.gates[i]; }), call.y[row]);
}
