// How a consumer's sums become outputs, in the kernels whose epilogue works where WGMMA left them.
#pragma once

#include "mainloop.cuh"

static_assert(PARTS == 1 || PART_ROWS == (TRANSPOSED ? Slab::kRows : kTileColumns));

// A warpgroup's outputs. The two sums of a gated one lie in two slabs if TRANSPOSED, and otherwise in the two
// halves of one.
using Results = kiln::RegTile<float, Accumulator::kRows / (TRANSPOSED ? PARTS : 1),
                              TRANSPOSED ? TILE_M : kTileColumns, Mma::Layout>;

KILN_DEVICE constexpr int index_of_sum(int part, int i) {
  return (i / Results::kInASlab * PARTS + part) * Results::kInASlab + i % Results::kInASlab;
}
