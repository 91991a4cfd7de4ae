// Draws tokens from rows of probabilities. A team of blocks makes each draw; draw.cuh has the algorithm.
#include "draw.cuh"

using namespace kiln;
using namespace kiln::sampling;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) sample_probs(const Call call) {
  const bool reads_memory =
      call.indices != nullptr || any_in_memory(call.top_k, call.top_p, call.min_p, call.seed, call.offset);
  if (reads_memory) await_previous_kernel(call);
  const i64 position = RowTeam::index();
  const i64 index = call.indices != nullptr ? call.indices[position * call.indices_stride] : position;
  const bool exists = index >= 0 && index < call.B;
  const StoredRow row(call.probs[exists ? index : 0], static_cast<int>(call.V));
  const Filters filters = Filters::of(call.top_k[position], call.top_p[position], call.min_p[position],
                                      call.order == order_joint, row.size);
  const auto request =
      Request::for_probabilities(filters, Noise::of_row(call.seed, call.offset, RowTeam::index()));
  if (!reads_memory) await_previous_kernel(call);
  const int token = exists ? draw(row, request).token : -1;

  if (is_leader()) write_token(token, call.tokens, call.valid, position);
}
