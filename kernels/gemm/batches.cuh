// The hook `rows` for a batch of matrices that each have M rows.
#pragma once

#include "kiln/tile/global.cuh"

constexpr bool kWeighsRows = false;

// For tiles of DOWN rows of a and ACROSS rows of w, each of which BLOCKS blocks work on.
template <u32 DOWN, u32 ACROSS, u32 BAND, u32 BLOCKS = 1, u32 DIES = 1>
KILN_DEVICE kiln::BandedScheduler<BAND, BLOCKS, DIES> scheduler_for(const Call& call) {
  return {{static_cast<u32>(call.B), kiln::cdiv(static_cast<u32>(call.M), DOWN), tiles_across<ACROSS>(call)}};
}

// That of a tile's first output.
KILN_DEVICE Position position_of(const Call& call, kiln::Tile tile) {
  return {tile.batch, tile.row * TILE_M, tile.column * kTileColumns, static_cast<u32>(call.M)};
}

template <u32 BAND, u32 DIES, class Visit>
KILN_DEVICE void for_each_tile(const Call& call, Visit visit) {
  scheduler_for<TILE_M, TILE_N, BAND, 1, DIES>(call).for_each(
      [&](kiln::Tile tile) { visit(position_of(call, tile)); });
}

KILN_DEVICE const T* a_row(const Call& call, Position at) {
  return call.a + at.batch * call.a_batch + at.m * call.a_row;
}

KILN_DEVICE kiln::GlobalTile<const T> a_tile(const Call& call, Position at, int k) {
  return {a_row(call, at) + k, call.a_row, static_cast<int>(at.end - at.m), k_of(call) - k};
}

KILN_DEVICE O* y_row(const Call& call, Position at) {
  return call.y + at.batch * call.y_batch + at.m * call.y_row;
}

KILN_DEVICE const Addend* bias_at(const Call& call, Position) { return call.bias; }
KILN_DEVICE float a_scale_at(const Call& call, Position at) { return call.a_scale[at.batch * call.M + at.m]; }

KILN_DEVICE const float* a_block_scale(const auto& call, Position at, i64 block) {
  return call.a_block_scales + at.batch * call.a_scales_batch + at.m * call.a_scales_row +
         block * call.a_scales_block;
}
