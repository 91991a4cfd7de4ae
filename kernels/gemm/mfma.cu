// y = a w^T with MFMA, for AMD's CDNA.
//
// Blocks stay on their compute units, numbered so that each die works on neighbouring tiles. A step takes 128
// bytes of K through swizzled shared memory, while the next step's are on their way into registers. Four
// waves each multiply a quarter of the tile. The product is transposed, so that a lane's sums are runs along
// y's rows.
#include "kiln/mfma.cuh"
#include "kiln/wave.cuh"
#include "operand.cuh"

using Mfma = kiln::Mfma<T, 16>;

constexpr int kRowBytes = 128;
constexpr int kDown = TILE_M / 2 / 16;
constexpr int kAcross = TILE_N / 2 / 16;

template <int ROWS>
struct Slice {
  using Tile = OperandTile<ROWS, kRowBytes>;

  KILN_DEVICE void put(const Piece (&fetched)[Tile::kPiecesAThread]) {
    Tile::for_each_piece([&](int i, int row, int column) { at(row, column) = fetched[i]; });
  }

  KILN_DEVICE Mfma::Operand operand(int first_row, int first_k) {
    const int k = first_k + Mfma::first_k();
    const T* piece = reinterpret_cast<const T*>(&at(first_row + Mfma::row(), k / Piece::kElements));
    return *reinterpret_cast<const Mfma::Operand*>(piece + k % Piece::kElements);
  }

  // A row's pieces are permuted, so that a column of them covers every bank.
  KILN_DEVICE Piece& at(int row, int column) { return pieces[row][column ^ row % Tile::kPiecesARow]; }

  Piece pieces[ROWS][Tile::kPiecesARow];
};

// A wave's quarter of the tile, in parts of 16 x 16.
struct WaveTile {
  using Sums = Mfma::Sums[kDown * kAcross];

  KILN_DEVICE int top(int part) const { return kiln::wave_index() / 2 * (TILE_M / 2) + part / kAcross * 16; }
  KILN_DEVICE int left(int part) const { return kiln::wave_index() % 2 * (TILE_N / 2) + part % kAcross * 16; }

  // Where this lane's run in that part begins.
  KILN_DEVICE Origin run(Origin tile, int part) const {
    return {tile.batch, tile.m + top(part) + Mfma::sum_column(), tile.n + left(part) + Mfma::sum_row(0)};
  }

  KILN_DEVICE void multiply_add(Slice<TILE_M>& a, Slice<TILE_N>& w, Sums& sums) const {
#pragma unroll
    for (int k = 0; k < DEPTH; k += Mfma::kDepth) {
#pragma unroll
      for (int part = 0; part < kDown * kAcross; ++part)
        sums[part] = Mfma::multiply_add(w.operand(left(part), k), a.operand(top(part), k), sums[part]);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 2) gemm_mfma(const Call call) {
  __shared__ Slice<TILE_M> a_slice;
  __shared__ Slice<TILE_N> w_slice;
  const WaveTile wave;

  for_each_tile<BAND, DIES>(call, [&](Origin at) {
    const auto a = tile_of_a<kRowBytes>(call, at);
    const auto w = tile_of_w<kRowBytes>(call, at);
    Piece a_pieces[a.kPiecesAThread] = {};
    Piece w_pieces[w.kPiecesAThread] = {};
    WaveTile::Sums sums = {};
#pragma unroll 1
    for (int step = -1; step < STEPS; ++step) {
      if (step >= 0) a_slice.put(a_pieces), w_slice.put(w_pieces), __syncthreads();
      if (step + 1 < STEPS) a.fetch(step + 1, a_pieces), w.fetch(step + 1, w_pieces);
      if (step < 0) continue;
      if constexpr (BLOCK_SCALED) {
        WaveTile::Sums of_step = {};
        wave.multiply_add(a_slice, w_slice, of_step);
        const float w_scale = *w_block_scale(call, at.batch, at.n, step);
#pragma unroll
        for (int part = 0; part < kDown * kAcross; ++part)
          sums[part] +=
              static_cast<Sum>(*a_block_scale(call, at.batch, wave.run(at, part).m, step) * w_scale) *
              of_step[part];
      } else {
        wave.multiply_add(a_slice, w_slice, sums);
      }
      __syncthreads();
    }
    store_runs(call, sums, [&](int part) { return wave.run(at, part); });
  });
}
