// Gemma's soft cap, and a temperature for each token.
#include "kiln/math.cuh"

__device__ auto epilogue(const Call& call, const auto& sums) {
  return usual_epilogue(call, sums).map([&](float logit, Position at) {
    const float scaled = logit * kiln::fast_reciprocal(call.cap);
    const float capped = call.cap * (sizeof(O) == 2 ? kiln::fast_tanh(scaled) : tanhf(scaled));
    return capped * kiln::fast_reciprocal(call.temperatures[at.m]);
  });
}
