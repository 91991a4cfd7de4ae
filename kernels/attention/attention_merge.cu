// Joins the results of attention over disjoint sets of keys.
//
// LANES lanes of one wave have a row. They go over it in pieces of 16 bytes, and add the parts in order. Each
// piece is read before it is written, and the lse is written last, so the outputs may be `other` and its lse.
#include "kiln/overlap.cuh"
#include "kiln/size.cuh"
#include "kiln/vector.cuh"
#include "merged.cuh"

using kiln::i64;
using Piece = kiln::Vector<T>;

extern "C" __global__ void __launch_bounds__(THREADS) attention_merge(const Call call) {
  kiln::await_previous_kernel(call);
  const i64 row = i64{blockIdx.x} * (THREADS / LANES) + threadIdx.x / LANES;
  const i64 token = row / call.H, head = row - token * call.H;
  const int first = threadIdx.x % LANES * Piece::kSize;
  const int size = KILN_SIZE(FIXED_DV, call.Dv);
  float lse = 0.0f;
#pragma unroll 1
  for (int column = first; column < size && token < call.L; column += LANES * Piece::kSize) {
    const auto load = [&](const T* from) { return Piece::load_within(from, column, size, T(0.0f)); };
    Merged<Piece::kSize> merged;
#pragma unroll 2
    for (i64 part = 0; part < call.S; ++part)
      merged.add(
          call.part_lse[part * call.part_lse_part + token * call.part_lse_token + head * call.part_lse_head],
          load(call.parts + part * call.parts_part + token * call.parts_token + head * call.parts_head));
    if (call.other != nullptr)
      merged.add(call.other_lse[token * call.other_lse_token + head * call.other_lse_head],
                 load(call.other + token * call.other_token + head * call.other_head));
    Piece::of([&](int i) {
      return merged[i];
    }).store_within(call.out + token * call.out_token + head * call.out_head, column, size);
    lse = merged.lse();
  }
  __syncwarp();
  if (first == 0 && token < call.L && call.lse != nullptr)
    call.lse[token * call.lse_token + head * call.lse_head] = lse;
}
