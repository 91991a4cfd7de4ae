// The first largest logit of each row, in one pass by a team of blocks.
#include "share.cuh"

using namespace kiln;
using namespace kiln::sampling;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) sample_greedy(const Call call) {
  await_previous_kernel();
  const i64 position = RowTeam::index();
  const int token = find_top(share_of(call.logits[position], call.V)).token;
  if (is_spokesman()) write_token(token, call.tokens, call.valid, position);
}
