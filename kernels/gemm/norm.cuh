// What `norm_weight` multiplies each row of a by.
#pragma once

#include "call.cuh"
#include "kiln/rms.cuh"
#include "kiln/wave.cuh"

KILN_DEVICE float inverse_rms(const auto& call, float squares) {
  return kiln::inverse_rms_of(squares / max(k_of(call), 1), call.epsilon);
}

// The block's first THREADS read the tile's rows of a once more, a wave to a row. A barrier must follow.
template <int THREADS, int ROWS>
KILN_DEVICE void measure_rows(const auto& call, Position origin, float (&factors)[ROWS]) {
  using Piece = kiln::Vector<T>;
#pragma unroll 1
  for (int row = kiln::wave_index(); row < ROWS; row += THREADS / kiln::kWaveSize) {
    const T* a = a_row(call, origin.moved(row, 0));
    const int end = origin.m + row < origin.end ? k_of(call) : 0;
    float squares = 0.0f;
#pragma unroll 4
    for (int k = kiln::lane_index() * Piece::kSize; k < end; k += kiln::kWaveSize * Piece::kSize) {
      const Piece piece = Piece::load_within(a, k, k_of(call), T{});
#pragma unroll
      for (int i = 0; i < Piece::kSize; ++i) squares = fmaf(piece[i], piece[i], squares);
    }
    squares = kiln::whole_wave(squares, kiln::Sum{});
    if (kiln::lane_index() == 0) factors[row] = inverse_rms(call, squares);
  }
}
