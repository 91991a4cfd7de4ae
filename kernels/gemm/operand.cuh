// A tile of a or w as plain loads fetch it: in pieces of 16 bytes, dealt to the block's threads in turn.
#pragma once

#include "call.cuh"

struct alignas(16) Piece {
  static constexpr int kElements = 16 / sizeof(T);

  // Moves the others down. Unlike an index, this lets a loop that is not unrolled keep a piece in registers.
  KILN_DEVICE void push(T element) {
    u32 bits = 0;
    memcpy(&bits, &element, sizeof(T));
#pragma unroll
    for (int i = 0; i < 4; ++i)
      words[i] =
          static_cast<u32>((kiln::u64{i < 3 ? words[(i + 1) % 4] : bits} << 32 | words[i]) >> 8 * sizeof(T));
  }

  u32 words[4];
};

// ROWS rows, of which a step takes ROW_BYTES each.
template <int ROWS, int ROW_BYTES>
struct OperandTile {
  static constexpr int kPiecesARow = ROW_BYTES / sizeof(Piece);
  static constexpr int kPieces = ROWS * kPiecesARow;
  static constexpr int kPiecesAThread = kiln::cdiv(kPieces, THREADS);

  // Calls `visit(i, row, column)` for this thread's pieces, where the column counts pieces.
  template <class Visit>
  static KILN_DEVICE void for_each_piece(Visit visit) {
#pragma unroll
    for (int i = 0; i < kPiecesAThread; ++i) {
      const u32 piece = i * THREADS + threadIdx.x;
      if (kPieces % THREADS == 0 || piece < kPieces) visit(i, piece / kPiecesARow, piece % kPiecesARow);
    }
  }

  static KILN_DEVICE i64 k_of(i64 step, int column) {
    return (step * kPiecesARow + column) * Piece::kElements;
  }

  // How many of the elements of the piece at `k` are in the matrix.
  static KILN_DEVICE int count(i64 k) {
    return static_cast<int>(max(i64{0}, min(i64{Piece::kElements}, K - k)));
  }

  // Rows past the end repeat the last. Their outputs are not stored.
  KILN_DEVICE const T* address(int row, i64 k) const { return first + min(row, rows - 1) * row_stride + k; }

  // At any alignment, with zeros past the end of K.
  KILN_DEVICE void fetch(i64 step, Piece (&pieces)[kPiecesAThread]) const {
    const bool is_aligned =
        (reinterpret_cast<kiln::u64>(first) | row_stride * sizeof(T)) % sizeof(Piece) == 0;
    if (is_aligned && k_of(step + 1, 0) <= K) {
      for_each_piece([&](int i, int row, int column) {
        pieces[i] = *reinterpret_cast<const Piece*>(address(row, k_of(step, column)));
      });
      return;
    }
#pragma unroll 1
    for (int element = 0; element < Piece::kElements; ++element) {
      for_each_piece([&](int i, int row, int column) {
        const i64 k = k_of(step, column) + element;
        pieces[i].push(k < K ? *address(row, k) : T{});
      });
    }
  }

  const T* first;
  i64 row_stride;
  int rows;  // from the first to the matrix's end
};

template <int ROW_BYTES>
KILN_DEVICE OperandTile<TILE_M, ROW_BYTES> tile_of_a(const Call& call, Origin at) {
  return {call.a + at.batch * call.a_batch + at.m * call.a_row, call.a_row, static_cast<int>(call.M - at.m)};
}

template <int ROW_BYTES>
KILN_DEVICE OperandTile<TILE_N, ROW_BYTES> tile_of_w(const Call& call, Origin at) {
  return {call.w + at.batch * call.w_batch + at.n * call.w_row, call.w_row, static_cast<int>(N - at.n)};
}

// Stores a thread's runs of sums. `place(i)` is where run i begins in y. The loop is not unrolled, since its
// body is long: it always takes the first run, and moves the others up.
template <int RUNS, class Run, class Place>
KILN_DEVICE void store_runs(const Call& call, Run (&runs)[RUNS], Place place) {
#pragma unroll 1
  for (int run = 0; run < RUNS; ++run) {
    float values[sizeof(Run) / sizeof(Sum)];
#pragma unroll
    for (u32 i = 0; i < sizeof(Run) / sizeof(Sum); ++i) {
      values[i] = static_cast<float>(runs[0][i]);
#pragma unroll
      for (int later = 1; later < RUNS; ++later) runs[later - 1][i] = runs[later][i];
    }
    const Origin at = place(run);
    store_outputs(call, at.batch, at.m, at.n, values);
  }
}

// Calls `visit` with the origin of each of this block's tiles.
template <u32 BAND, u32 DIES, class Visit>
KILN_DEVICE void for_each_tile(const Call& call, Visit visit) {
  tiles_of<BAND, TILE_M, TILE_N>(call).for_each(
      kiln::worker_of_block<DIES>(blockIdx.x, gridDim.x), gridDim.x,
      [&](kiln::Tile tile) { visit(Origin{tile.batch, tile.row * TILE_M, tile.column * TILE_N}); });
}
