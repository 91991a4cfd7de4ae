// Zeroes the probabilities that the filters drop, and scales the rest to a sum of 1. A team of blocks has
// each row; kept_set.cuh has the algorithm.
#include "kept_set.cuh"

using namespace kiln;
using namespace kiln::sampling;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) renorm_probs(const Call call) {
  const i64 position = RowTeam::index();
  const T* probs = call.probs[position];
  await_previous_kernel();
  const int size = static_cast<int>(call.V);
  const Share share = share_of(probs, size);
  const Filters filters = Filters::of(call.top_k[position], call.top_p[position], call.min_p[position],
                                      call.order == order_joint, size);
  const KeptSet kept(share, filters, size);
  share.transform(call.renormed[position],
                  [&](float probability, int) { return kept.renormalised(probability); });
  RowTeam::leave();
}
