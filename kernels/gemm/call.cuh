// What every gemm kernel makes of its Call: its tiles, and where their weights and scales lie.
//
// With a gate, an output has two PARTS: the sum for its gate, and that for its up value. Whatever the layout
// of w, a tile has PART_ROWS rows of gates, then the up rows of the same outputs, and so on. So both sums of
// an output come to one thread.
//
// The hook `rows` says where the rows of a and y lie, and which tiles they make: batches.cuh or groups.cuh.
// The hook `weights` says how w is stored: plain_weights.cuh or packed_weights.cuh. A function that takes its
// Call as `auto` reads arguments that only some modules have.
#pragma once

#include "kiln/quantize.cuh"
#include "kiln/size.cuh"
#include "kiln/tile/scheduler.cuh"
#include "kiln/vector.cuh"

using kiln::i64;
using kiln::kScaleBlock;
using kiln::u32;
using kiln::u8;
using Sum = kiln::SumOf<T>;

constexpr int kTileColumns = TILE_N / PARTS;
constexpr int kRowStep = gate == gate_interleaved ? 2 : 1;  // in w, from one output to the next
constexpr int kColumnsAScale = kScaleBlock / kRowStep;
constexpr bool kHasABlockScales = BLOCK_SCALED && sizeof(T) == 1;

// Packed weights are padded, so there it is y that gives N.
KILN_DEVICE constexpr int n_of(const auto& call) {
  if constexpr (requires { call.N; })
    return KILN_SIZE(FIXED_N, call.N);
  else
    return KILN_SIZE(FIXED_N, call.COLUMNS * PARTS);
}
KILN_DEVICE constexpr int k_of(const Call& call) { return KILN_SIZE(FIXED_K, call.K); }
KILN_DEVICE constexpr u32 columns_of_y(const Call& call) { return n_of(call) / PARTS; }

// A known quotient is a constant from the start, for the same reason as KILN_SIZE is.
template <u32 WIDTH>
KILN_DEVICE constexpr u32 tiles_across(const Call& call) {
  return FIXED_N != kiln::kAnySize ? kiln::cdiv<i64>(FIXED_N, WIDTH) : kiln::cdiv<u32>(n_of(call), WIDTH);
}
KILN_DEVICE constexpr int steps_of(const Call& call) {
  return FIXED_K != kiln::kAnySize ? kiln::cdiv(FIXED_K, DEPTH) : kiln::cdiv(k_of(call), DEPTH);
}

KILN_DEVICE constexpr u32 row_of_w(const Call& call, int part, u32 column) {
  return column * kRowStep + part * (gate == gate_interleaved ? 1 : columns_of_y(call));
}

// Which part a row of a tile of w is, and of which of the tile's outputs; and the other way round.
KILN_DEVICE constexpr int part_of(u32 row) { return row / PART_ROWS % PARTS; }
KILN_DEVICE constexpr int column_of(u32 row) {
  return PARTS == 1 ? row : row / (PARTS * PART_ROWS) * PART_ROWS + row % PART_ROWS;
}
KILN_DEVICE constexpr int tile_row_of(int part, u32 column) {
  return PARTS == 1 ? column : (column / PART_ROWS * PARTS + part) * PART_ROWS + column % PART_ROWS;
}

// A place in y.
struct Position {
  KILN_DEVICE Position moved(u32 down, u32 right) const { return {batch, m + down, n + right, end}; }

  // What lies past an edge is not stored, and takes its scales and all else from the last row or column.
  KILN_DEVICE Position moved_within(const Call& call, u32 down, u32 right) const {
    return {batch, min(m + down, end - 1), min(n + right, columns_of_y(call) - 1), end};
  }

  u32 batch;  // or group
  u32 m;
  u32 n;
  u32 end;  // of the rows that go with these weights
};

#include "kiln/hooks/rows"
#include "kiln/hooks/weights"

// What belongs to one row of w.
struct alignas(8) ScaleAndBias {
  static KILN_DEVICE bool are_needed(const Call& call) {
    return kWeighsRows || call.bias != nullptr || call.a_scale.data != nullptr ||
           call.w_scale.data != nullptr || call.a_scale.scalar * call.w_scale.scalar != 1.0f;
  }

  static KILN_DEVICE ScaleAndBias of(const Call& call, Position at, int part) {
    const u32 row = row_of_w(call, part, at.n);
    return {call.w_scale[at.batch * i64{n_of(call)} + row],
            call.bias != nullptr ? static_cast<float>(bias_at(call, at)[row]) : 0.0f};
  }

  static KILN_DEVICE void prefetch(const Call& call, Position at) {
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      const u32 row = row_of_w(call, part, at.n);
      if (call.w_scale.data != nullptr)
        kiln::prefetch(call.w_scale.data + (at.batch * i64{n_of(call)} + row) * call.w_scale.stride);
      if (call.bias != nullptr) kiln::prefetch(bias_at(call, at) + row);
    }
  }

  float scale;
  float bias;
};

// For one block of K. Each half of w has rows of scales of its own.
KILN_DEVICE const float* w_block_scale(const auto& call, Position at, int part, i64 block) {
  const u32 row = at.n / kColumnsAScale +
                  (gate == gate_halves ? part * kiln::cdiv<u32>(columns_of_y(call), kScaleBlock) : 0);
  return call.w_block_scales + at.batch * call.w_scales_batch + row * call.w_scales_row + block;
}

// One kernel of the generic form serves calls with a residual and without.
KILN_DEVICE constexpr bool has_residual(const auto& call) {
  return FIXED_N != kiln::kAnySize || call.residual != nullptr;
}

// The start of a row.
KILN_DEVICE const O* residual_row(const auto& call, Position at) {
  return call.residual + at.batch * call.residual_batch + at.m * call.residual_row;
}
