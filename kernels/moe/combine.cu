// The last step of an expert layer: y = residual + the weighted sum of each token's slots, in their order.
//
// A thread has 16 bytes of a token's row. It loads those of all the slots at once. The rows of skipped slots
// were never written, and are not read.
#include "kiln/overlap.cuh"
#include "kiln/size.cuh"
#include "kiln/vector.cuh"
#include "slots.cuh"

using namespace kiln;
using Piece = Vector<X>;

extern "C" __global__ void __launch_bounds__(THREADS) moe_combine(const Call call, const X* outputs) {
  const i64 size = KILN_SIZE(FIXED_H, call.H), slots = KILN_SIZE(FIXED_K, call.K);
  const u32 blocks_a_token = max(cdiv<u32>(size, THREADS * Piece::kSize), 1u);
  constexpr int kAtOnce = PLANNED_K < 8 ? PLANNED_K : 8;
  const i64 token = blockIdx.x / blocks_a_token;
  const int column = (blockIdx.x % blocks_a_token * THREADS + threadIdx.x) * Piece::kSize;
  // The sort has waited for the routing, so that may be read while the last product runs.
  if (column >= size || token >= live_tokens(call)) return await_previous_kernel();

  float sums[Piece::kSize] = {};
#pragma unroll 1
  for (int first = 0; first < slots; first += kAtOnce) {
    bool is_live[kAtOnce];
    float weights[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int slot = min(first + i, static_cast<int>(slots) - 1);
      is_live[i] = first + i < slots &&
                   local_expert<MAPPED>(call, call.ids[token * call.ids_row + slot], call.E) != kSkipped;
      weights[i] = is_live[i] && call.weight_on == weight_on_output
                       ? call.weights[token * call.weights_row + slot]
                       : 1.0f;
    }
    await_previous_kernel();
    Piece pieces[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const X* row = outputs + (token * slots + first + i) * size;
      if (is_live[i])
        pieces[i] = kIsMultiple<FIXED_H, Piece::kSize> ? Piece::load(row + column)
                                                       : Piece::load_within(row, column, size, X{});
    }
#pragma unroll
    for (int i = 0; i < kAtOnce * Piece::kSize; ++i)
      sums[i % Piece::kSize] += weights[i / Piece::kSize] * pieces[i / Piece::kSize][i % Piece::kSize];
  }
  const Piece residual =
      call.residual ? Piece::load_within(call.residual + token * call.residual_row, column, size, X{})
                    : Piece{};
  Piece::of([&](int i) {
    return sums[i] + residual[i];
  }).store_within(call.y + token * call.y_row, column, size);
}
