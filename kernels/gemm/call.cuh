// What every gemm kernel makes of its Call: its operands' rows, its tiles, and the way from a sum to y.
#pragma once

#include "kiln/math.cuh"
#include "kiln/tile/scheduler.cuh"
#include "kiln/vector.cuh"

using kiln::i64;
using kiln::u32;
using kiln::u8;
using Sum = kiln::SumOf<T>;

constexpr int kScaleBlock = 128;

// For tiles of ROWS x COLUMNS outputs, each of which BLOCKS blocks work on.
template <u32 ROWS, u32 COLUMNS, u32 BAND, u32 BLOCKS = 1, u32 DIES = 1>
KILN_DEVICE kiln::BandedScheduler<BAND, BLOCKS, DIES> scheduler_for(const Call& call) {
  return {
      {static_cast<u32>(call.B), kiln::cdiv(static_cast<u32>(call.M), ROWS), kiln::cdiv(u32{N}, COLUMNS)}};
}

// The first of a block's outputs.
struct Origin {
  static KILN_DEVICE Origin of(kiln::Tile tile) {
    return {tile.batch, tile.row * TILE_M, tile.column * TILE_N};
  }

  u32 batch;
  u32 m;
  u32 n;
};

// Rows past the end are given the last one's scales and bias. Their outputs are not stored.
KILN_DEVICE i64 clamped_m(const Call& call, u32 m) { return min(m, static_cast<u32>(call.M - 1)); }
KILN_DEVICE i64 clamped_n(u32 n) { return min(n, static_cast<u32>(N - 1)); }

// Of one row, for one block of K.
KILN_DEVICE const float* a_block_scale(const Call& call, u32 batch, u32 m, i64 block) {
  return call.a_block_scales + batch * call.a_scales_batch + clamped_m(call, m) * call.a_scales_row +
         block * call.a_scales_block;
}

KILN_DEVICE const float* w_block_scale(const Call& call, u32 batch, u32 n, i64 block) {
  return call.w_block_scales + batch * call.w_scales_batch + clamped_n(n) / kScaleBlock * call.w_scales_row +
         block;
}

KILN_DEVICE float a_scale(const Call& call, u32 batch, u32 m) {
  return call.a_scale[batch * call.M + clamped_m(call, m)];
}
KILN_DEVICE float w_scale(const Call& call, u32 batch, u32 n) {
  return call.w_scale[batch * N + clamped_n(n)];
}
KILN_DEVICE float bias(const Call& call, u32 n) { return call.bias[clamped_n(n)]; }

KILN_DEVICE bool is_scaled(const Call& call) {
  return call.a_scale.data != nullptr || call.w_scale.data != nullptr ||
         call.a_scale.scalar * call.w_scale.scalar != 1.0f;
}

// Only a whole sum is converted, so that one of integers is rounded once.
template <int COUNT>
KILN_DEVICE void to_floats(const Sum (&sums)[COUNT], float (&values)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) values[i] = static_cast<float>(sums[i]);
}

// SiLU and the tanh form of GELU are both x * sigmoid(x * (linear + cubic * x^2)). A NaN stays one.
template <int COUNT>
KILN_DEVICE void activate(const Call& call, float (&values)[COUNT]) {
  if (call.activation == activation_relu) {
#pragma unroll
    for (float& x : values) x = x < 0.0f ? 0.0f : x;
  } else if (call.activation != activation_none) {
    const bool is_gelu = call.activation == activation_gelu;
    const float linear = -kiln::kLog2E * (is_gelu ? 1.5957691216f : 1.0f);
    const float cubic = is_gelu ? linear * 0.044715f : -0x1p-126f;  // not 0: x may be infinite
#pragma unroll
    for (float& x : values) x *= kiln::fast_reciprocal(1.0f + kiln::fast_exp2(x * (linear + cubic * x * x)));
  }
}

// Scales, adds the bias to, activates and stores COUNT neighbouring sums of one row, as far as they are in y.
template <int COUNT>
KILN_DEVICE void store_outputs(const Call& call, u32 batch, u32 m, u32 n, float (&values)[COUNT]) {
  if (m >= call.M || n >= u32{N}) return;
  if (is_scaled(call)) {
    const float of_row = a_scale(call, batch, m);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) values[i] *= of_row * w_scale(call, batch, n + i);
  }
  if (call.bias != nullptr) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) values[i] += bias(call, n + i);
  }
  activate(call, values);
  const auto outputs = kiln::Vector<O, COUNT>::of([&](int i) { return values[i]; });
  outputs.store_within(call.y + batch * call.y_batch + m * call.y_row, n, N);
}
