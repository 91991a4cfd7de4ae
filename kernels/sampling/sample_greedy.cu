// The first largest logit of each row, in one pass by a team of blocks.
#include "share.cuh"

using namespace kiln;
using namespace kiln::sampling;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) sample_greedy(const Call call) {
  const i64 position = RowTeam::index();
  const T* logits = call.logits[position];
  await_previous_kernel();
  const int token = find_top(share_of(logits, call.V)).token;
  if (is_leader()) write_token(token, call.tokens, call.valid, position);
}
