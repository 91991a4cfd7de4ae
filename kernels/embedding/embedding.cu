// y[m] = table[tokens[m]]. Neighbouring blocks copy the parts of one row.
#include "kiln/overlap.cuh"
#include "look_up.cuh"

using namespace kiln;

extern "C" __global__ void __launch_bounds__(THREADS) embedding(const Call call, i64 blocks_a_row) {
  const u32 row = blockIdx.x / static_cast<u32>(blocks_a_row),
            part = blockIdx.x % static_cast<u32>(blocks_a_row);
  await_previous_kernel(call);
  look_up(call, call.tokens.at(row), call.y[row], part);
}
