// The stages that the Hopper kernels pass their operands through.
//
// Each stage holds up to 128 bytes of each of a tile's rows of w, and as many terms of its rows of a. Scales
// and a norm's weights travel in the same stage.
//
// GROUP_M x GROUP_N blocks of a cluster have neighbouring tiles, and multicast the operands that they have in
// common. So a stage is free only when the whole group has released it.
#pragma once

#include "call.cuh"
#include "kiln/overlap.cuh"
#include "kiln/tile/tma.cuh"

using Group = kiln::BlockGroup<GROUP_M, GROUP_N>;

constexpr int kConsumerThreads = CONSUMERS * kiln::wgmma::kThreads;
constexpr bool kIsPacked = kWeightsAnElement > 1;
constexpr bool kHasFactors = BLOCK_SCALED || NORMED || kIsPacked;

// So many rows of a tile of w are sure to have one block scale. It is the lowest bit of any of these.
constexpr int kScaleEdges = PART_ROWS | kColumnsAScale | (TRANSPOSED ? kiln::wgmma::kRows : 0);
constexpr int kRowsAScale = kScaleEdges & -kScaleEdges;

constexpr kiln::Reuse kReuseOfW = STREAMS_W ? kiln::Reuse::kNone : kiln::Reuse::kSome;

constexpr int kElementsAStep = DEPTH / kWeightsAnElement;  // of w

struct Stage {
  kiln::SharedTile<T, TILE_M, DEPTH> a;
  kiln::SharedTile<W, TILE_N, kElementsAStep> w;
};

// What one step's operands are multiplied by.
struct Factors : GroupScales {
  // A thread of a TRANSPOSED tile needs two rows in every eight. In this order one load brings it four.
  static KILN_DEVICE u32 place_of_row(u32 row) {
    return TRANSPOSED && TILE_M % 16 == 0 ? row / 16 * 16 + row % 8 / 2 * 4 + row / 8 % 2 * 2 + row % 2 : row;
  }

  alignas(kHasABlockScales ? 16 : 4) float a[kHasABlockScales ? TILE_M : 1];
  alignas(NORMED ? 16 : 4) T norm_weights[NORMED ? DEPTH : 1];
  float w[W_BLOCK_SCALED ? TILE_N / kRowsAScale : 1];
  // Every reader arrives here. Racecheck does not follow one lane's release of a stage for its whole warp.
  kiln::Barrier used;
};

template <int COUNT>
struct Pipeline : kiln::Pipeline<COUNT, kiln::Copy::kTma> {
  // By one thread, before the block and its group synchronise. So many threads fill a stage with cp.async,
  // and so many read it.
  KILN_DEVICE void init(u32 copiers = kHasFactors ? 32 : 0, u32 readers = kConsumerThreads) {
    kiln::Pipeline<COUNT, kiln::Copy::kTma>::init(Group::kBlocks * readers / 32, 1 + copiers);
    for (int i = 0; kHasFactors && i < COUNT; ++i) factors[i].used.init(readers);
    kiln::Barrier::publish();
  }

  Factors factors[kHasFactors ? COUNT : 1];
};

// As many as fit in a kernel's shared memory, and as far as more of them help.
template <template <int> class SharedWith, int COUNT = 16>
constexpr int most_stages() {
  if constexpr (COUNT == 1 || sizeof(SharedWith<COUNT>) <= SHARED_BYTES)
    return COUNT;
  else
    return most_stages<SharedWith, COUNT - 1>();
}

// Where a row of the tile at `origin` lies in w. A tensor that all batches share is mapped as one batch.
KILN_DEVICE kiln::Coordinate place_in_w(const Call& call, Position origin, int row, u32 step) {
  return {call.w_batch != 0 ? origin.batch : 0, row_of_w(call, part_of(row), origin.n + column_of(row)),
          step * kElementsAStep};
}

// By one thread, with TMA.
KILN_DEVICE void load_w(const Call& call, const kiln::TensorMap& map, Position origin, u32 step, Stage& stage,
                        kiln::Barrier& full) {
#pragma unroll
  for (int row = 0; row < TILE_N; row += PART_ROWS)
    Group::right().load<kReuseOfW, kRowStep>(map, place_in_w(call, origin, row, step),
                                             stage.w.part<PART_ROWS>(row), full);
}
