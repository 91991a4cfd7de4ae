// The last step of an expert layer: y = residual + the weighted sum of each token's slots, in their order.
//
// A thread has 16 bytes of a token's row. It loads those of all the slots at once. The rows of skipped slots
// were never written, and are not read.
#include "kiln/overlap.cuh"
#include "kiln/vector.cuh"
#include "slots.cuh"

using namespace kiln;
using Piece = Vector<X>;

extern "C" __global__ void __launch_bounds__(THREADS) moe_combine(const Call call, const X* outputs) {
  constexpr u32 kBlocksAToken = H > 0 ? cdiv<u32>(H, THREADS * Piece::kSize) : 1;
  constexpr int kAtOnce = K < 8 ? K : 8;
  const i64 token = blockIdx.x / kBlocksAToken;
  const int column = (blockIdx.x % kBlocksAToken * THREADS + threadIdx.x) * Piece::kSize;
  // The sort has waited for the routing, so that may be read while the last product runs.
  if (column >= H || token >= live_tokens(call)) return await_previous_kernel();

  float sums[Piece::kSize] = {};
#pragma unroll 1
  for (int first = 0; first < K; first += kAtOnce) {
    bool is_live[kAtOnce];
    float weights[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int slot = min(first + i, int{K} - 1);
      is_live[i] = first + i < K &&
                   local_expert<MAPPED>(call, call.ids[token * call.ids_row + slot], call.E) != kSkipped;
      weights[i] = is_live[i] && call.weight_on == weight_on_output
                       ? call.weights[token * call.weights_row + slot]
                       : 1.0f;
    }
    await_previous_kernel();
    Piece pieces[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const X* row = outputs + (token * K + first + i) * H;
      if (is_live[i])
        pieces[i] =
            H % Piece::kSize == 0 ? Piece::load(row + column) : Piece::load_within(row, column, H, X{});
    }
#pragma unroll
    for (int i = 0; i < kAtOnce * Piece::kSize; ++i)
      sums[i % Piece::kSize] += weights[i / Piece::kSize] * pieces[i / Piece::kSize][i % Piece::kSize];
  }
  const Piece residual =
      call.residual ? Piece::load_within(call.residual + token * call.residual_row, column, H, X{}) : Piece{};
  Piece::of([&](int i) {
    return sums[i] + residual[i];
  }).store_within(call.y + token * call.y_row, column, H);
}
