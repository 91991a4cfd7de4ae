// Attention on mma.sync or MFMA.
//
// A job is a tile of rows and a range of keys (schedule.cuh). Each wave has a slab of the rows. For each tile
// of keys it multiplies, takes a step of the running softmax (softmax.cuh), and multiplies the weights by the
// values straight from its registers. A batch that only decodes has a kernel with fewer rows (waves.cuh).
#include "merge.cuh"
#include "waves.cuh"

using General = Tiling<kiln::Wave, TILE_M, TILE_N, COLUMN_PARTS, WAVE_COLUMNS>;

extern "C" __global__ void __launch_bounds__(THREADS) attention_general(ATTENTION_PARAMETERS) {
  run_in_lockstep<General, WaveProducts<General, RING>, QueueScheduler<TILE_M, TILE_N>, SHARED_BYTES>(
      call, ATTENTION_WORKSPACE);
}
