// The embedding look-up, and the bookkeeping that a host would otherwise do between two decode steps.
//
// Neighbouring blocks copy the parts of one row. One thread of the first moves that sequence on, and no other
// touches its length, so the update needs no atomics.
#include "kiln/overlap.cuh"
#include "look_up.cuh"

using namespace kiln;

KILN_DEVICE void advance(const Call& call, u32 row, i64 token, i64 length) {
  const bool grows = length > 0 && length < call.W * call.page_size;
  const i64 page = grows ? call.page_table[row][length / call.page_size] : -1;
  call.positions.set(row, length);
  call.slots.set(row, page < 0 ? -1 : page * call.page_size + length % call.page_size);
  if (!grows) return;
  call.kv_lens.set(row, length + 1);
  if (call.history && call.C > 0) call.history[row][length % call.C] = static_cast<i32>(token);
}

extern "C" __global__ void __launch_bounds__(THREADS) decode_inputs(const Call call, i64 blocks_a_row) {
  const u32 row = blockIdx.x / static_cast<u32>(blocks_a_row),
            part = blockIdx.x % static_cast<u32>(blocks_a_row);
  const bool is_leader = part == 0 && threadIdx.x == 0;
  await_previous_kernel(call);
  // The length is loaded beside the token, so that the leader does not wait for one after the other.
  const i64 token = call.tokens.at(row), length = is_leader ? call.kv_lens.at(row) : 0;
  look_up(call, token, call.y[row], part);
  if (is_leader) advance(call, row, token, length);
}
