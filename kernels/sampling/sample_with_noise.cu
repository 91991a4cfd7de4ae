// An exponential race on the caller's noise. A team of blocks goes over a row once for its top, which is all
// that a greedy row needs, and then again beside the noise.
#include "share.cuh"

using namespace kiln;
using namespace kiln::sampling;

constexpr float kLeastTemperature = 1e-5f;

KILN_DEVICE int race(const Share& share, const Scale& scale, const float* noise, float epsilon) {
  u64 best = 0;
  share.for_each_batch([&](const Share::Batch& batch) {
#pragma unroll
    for (int first = 0; first < Share::Batch::kSize; first += Share::kWidth) {
      const auto times =
          Vector<float, Share::kWidth>::load_within(noise, batch.place(first), share.end(), 1.0f);
#pragma unroll
      for (int i = 0; i < Share::kWidth; ++i) {
        const float log2_weight = scale.log2_weight(batch[first + i]);
        const float score = fmaxf(log2_weight - fast_log2(times[i] + epsilon), -infinity());
        if (log2_weight > -kFloatMax) best = max(best, race_entry(score, batch.place(first + i)));
      }
    }
  });
  return winner(team_reduce<RowTeam, THREADS>(best, Max{}, 0ull));
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) sample_with_noise(const Call call) {
  const i64 position = RowTeam::index();
  const T* logits = call.logits[position];
  await_previous_kernel(call);
  const float temperature = call.temperature[position];
  const Share share = share_of(logits, call.V);
  const Top top = find_top(share);
  int token = temperature >= 0.0f ? top.token : -1;
  if (token >= 0 && temperature > 0.0f) {
    const Scale scale(top.value, inverse_temperature_at(fmaxf(temperature, kLeastTemperature)));
    token = race(share, scale, call.noise + position * call.noise_stride, call.epsilon);
  }
  if (is_leader()) write_token(token, call.tokens, call.valid, position);
}
