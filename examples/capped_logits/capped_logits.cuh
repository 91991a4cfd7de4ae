// Gemma's soft cap, and a temperature for each token.
#include "kiln/math.cuh"

__device__ auto epilogue(const Call& call, const auto& sums) {
  return usual_epilogue(call, sums).map([&](float logit, Position at) {
    const float capped = call.cap * tanhf(logit * kiln::fast_reciprocal(call.cap));
    return capped * kiln::fast_reciprocal(call.temperatures[at.m]);
  });
}
