// The hook `weights` for a w whose elements are its weights.
#pragma once

#include "kiln/tile/loader.cuh"

constexpr int kWeightsAnElement = 1;
constexpr bool kDecodesFasterWithSmallScales = false;

// Rows of w, in the tile's order.
struct TileOfW : kiln::GlobalTile<const W> {
  KILN_DEVICE int row_for(int row) const { return row_of_w(call, part_of(row), column_of(row)); }

  KILN_DEVICE bool has(int row, int column) const { return GlobalTile::has(row_for(row), column); }
  KILN_DEVICE const W* at(int row, int column) const { return GlobalTile::at(row_for(row), column); }

  const Call& call;
};

KILN_DEVICE TileOfW w_tile(const Call& call, Position at, int k) {
  const u32 first = row_of_w(call, 0, at.n);
  return {{call.w + at.batch * call.w_batch + first * call.w_row + k, call.w_row,
           static_cast<int>(n_of(call) - first), k_of(call) - k},
          call};
}

template <class Tile, kiln::Copy COPY, bool WHOLE_PIECES>
using WeightLoader = kiln::Loader<W, Tile, THREADS, COPY, WHOLE_PIECES>;

// They have no groups.
struct GroupScales {};
