// Softmax with temperature. A team of blocks goes over a row once for its top and its weight together, each
// thread rescaling its sum as its own top rises, and once more to write it.
#include "share.cuh"

using namespace kiln;
using namespace kiln::sampling;

struct Total {
  float top;
  float weight;  // relative to that

  KILN_DEVICE float under(float higher_top, float inverse_temperature) const {
    return weight * Scale(higher_top, inverse_temperature).weight_under_any_top(top);
  }
};

KILN_DEVICE Total weigh(const Share& share, float inverse_temperature) {
  RowTeam::announce();
  Total mine{-kFloatMax, 0.0f};  // not -inf, which would tie with what cannot be drawn
  share.for_each_batch([&](const Share::Batch& batch) {
    const float top = fmaxf(mine.top, largest_in(batch));
    mine = {top, mine.under(top, inverse_temperature)};
#pragma unroll
    for (int i = 0; i < Share::Batch::kSize; ++i)
      mine.weight += Scale(top, inverse_temperature).weight_under_any_top(batch[i]);
  });
  const float top = block_reduce<THREADS>(mine.top, Max{}, -kFloatMax);
  const Total of_block{top, block_sum<THREADS>(mine.under(top, inverse_temperature))};
  return fold_members<RowTeam>(of_block, [&](Total a, Total b) {
    const float higher = fmaxf(a.top, b.top);
    return Total{higher, a.under(higher, inverse_temperature) + b.under(higher, inverse_temperature)};
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) softmax(const Call call) {
  const i64 position = RowTeam::index();
  const T* logits = call.logits[position];
  float* probs = call.probs[position];
  await_previous_kernel();
  const float temperature = call.temperature[position];
  const Share share = share_of(logits, call.V);
  if (temperature > 0.0f) {
    const Total total = weigh(share, inverse_temperature_at(temperature));
    const Scale scale(total.top, inverse_temperature_at(temperature));
    const float factor = total.weight > 0.0f ? 1.0f / total.weight : 0.0f;
    share.transform(probs, [&](float logit, int) { return scale.weight_under_any_top(logit) * factor; });
  } else {
    const int chosen = temperature == 0.0f ? find_top(share).token : -1;
    share.transform(probs, [&](float, int token) { return token == chosen ? 1.0f : 0.0f; });
  }
}
