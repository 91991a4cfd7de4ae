// y = a w^T without matrix instructions, for every type, stride and alignment.
//
// A block walks K sixteen at a time. It widens both operands into shared memory, K-major, while the next
// step's are on their way into registers. A thread owns SIDE x SIDE outputs, in runs of four, half a tile
// apart.
#include "operand.cuh"

constexpr int kDepth = 16;
constexpr i64 kSteps = (K + kDepth - 1) / kDepth;
constexpr int kRun = 4;
// On a chain of integer multiply-adds, AMD's compiler searches for minutes for dot products.
constexpr int kUnrolled = kiln::kIsSame<Sum, int> ? 1 : 2;

template <int ROWS>
struct alignas(16) Slice {
  using Tile = OperandTile<ROWS, kDepth * sizeof(T)>;

  // `scale(row)` is that row's block scale.
  template <class Scale>
  KILN_DEVICE void put(const Piece (&pieces)[Tile::kPiecesAThread], Scale scale) {
    Tile::for_each_piece([&](int i, int row, int column) {
      struct Elements {
        T at[Piece::kElements];
      };
      const auto elements = kiln::bit_cast<Elements>(pieces[i]);
      const Sum factor = BLOCK_SCALED ? scale(row) : 1;
#pragma unroll
      for (int j = 0; j < Piece::kElements; ++j)
        values[column * Piece::kElements + j][row] = factor * elements.at[j];
    });
  }

  // Of the thread at `place` along this side, for its output i.
  static KILN_DEVICE int row_of(int place, int i) {
    return i / kRun * (ROWS / SIDE * kRun) + place * kRun + i % kRun;
  }

  Sum values[kDepth][ROWS + kRun];  // the padding staggers the banks
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) gemm_portable(const Call call) {
  __shared__ Slice<TILE_M> a_slice;
  __shared__ Slice<TILE_N> w_slice;
  const auto row = [](int i) { return a_slice.row_of(threadIdx.x / (TILE_N / SIDE), i / SIDE); };
  const auto column = [](int i) { return w_slice.row_of(threadIdx.x % (TILE_N / SIDE), i % SIDE); };

  for_each_tile<8, 1>(call, [&](Origin at) {
    const auto a = tile_of_a<kDepth * sizeof(T)>(call, at);
    const auto w = tile_of_w<kDepth * sizeof(T)>(call, at);
    Piece a_pieces[a.kPiecesAThread] = {};
    Piece w_pieces[w.kPiecesAThread] = {};
    Sum sums[SIDE * SIDE / kRun][kRun] = {};
#pragma unroll 1
    for (i64 step = -1; step < kSteps; ++step) {
      if (step >= 0) {
        const i64 block = step * kDepth / kScaleBlock;
        a_slice.put(a_pieces, [&](int row) { return *a_block_scale(call, at.batch, at.m + row, block); });
        w_slice.put(w_pieces, [&](int row) { return *w_block_scale(call, at.batch, at.n + row, block); });
        __syncthreads();
      }
      if (step + 1 < kSteps) a.fetch(step + 1, a_pieces), w.fetch(step + 1, w_pieces);
      if (step < 0) continue;
#pragma unroll kUnrolled
      for (int k = 0; k < kDepth; ++k) {
#pragma unroll
        for (int i = 0; i < SIDE * SIDE; ++i)
          sums[i / kRun][i % kRun] += a_slice.values[k][row(i)] * w_slice.values[k][column(i)];
      }
      __syncthreads();
    }
    store_runs(call, sums,
               [&](int run) { return Origin{at.batch, at.m + row(run * kRun), at.n + column(run * kRun)}; });
  });
}
