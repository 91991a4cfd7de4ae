// Sets the logits that top-k drops to -inf. A team of blocks has each row; kept_set.cuh has the algorithm.
#include "kept_set.cuh"

using namespace kiln;
using namespace kiln::sampling;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) mask_logits(const Call call) {
  const i64 position = RowTeam::index();
  const T* logits = call.logits[position];
  await_previous_kernel(call);
  const int size = static_cast<int>(call.V);
  const Share share = share_of(logits, size);
  const KeptSet kept(share, Filters::of(call.top_k[position], 1.0f, 0.0f, false, size), size);
  share.transform(call.masked[position],
                  [&](float logit, int) { return kept.has(logit) ? logit : -infinity(); });
  RowTeam::leave();
}
