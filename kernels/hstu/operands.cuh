// The tiles that the tensor-core variants keep in shared memory, and the weights as an operand in registers.
#pragma once

#include "kiln/nvidia/shared.cuh"
#include "passes.cuh"

using RowFeatures = kiln::PanelledTile<TILE_M, Dqk>;
using RowPayloads = kiln::PanelledTile<TILE_M, Dv>;
using ColumnFeatures = kiln::PanelledTile<TILE_N, Dqk>;
using ColumnPayloads = kiln::PanelledTile<TILE_N, Dv>;

// Sixteen columns of sums are laid out as an instruction wants its left operand, so they need only be
// rounded.
struct Weights {
  static constexpr int kSteps = TILE_N / 16;

  KILN_DEVICE explicit Weights(const PairValues& values) {
#pragma unroll
    for (int i = 0; i < kPairs; i += 2)
      steps[i / 8].words[i / 2 % 4] = kiln::pack_pair<T>(values[i], values[i + 1]);
  }

  kiln::Matrices steps[kSteps];
};
