// Zeroes the rows of tokens that chose none of a range of experts, so that a plain reduce-scatter can stand
// in for expert_combine. A block has a row.
using T = kiln::u8;
#include "pieces.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) expert_clear(const Call call) {
  for (int k = 0; k < call.K; ++k) {
    const i64 id = call.ids.at(blockIdx.x, k);
    if (id >= call.first_expert && id - call.first_expert < call.experts) return;
  }
  const Stretch<u8> row{call.rows + blockIdx.x * call.ROW, static_cast<int>(call.ROW)};
  for (int piece = threadIdx.x; piece < pieces_in(call.ROW); piece += THREADS) row.store(piece, Piece{});
}
