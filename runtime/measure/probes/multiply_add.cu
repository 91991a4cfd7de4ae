// Each thread advances CHAINS independent sums, so that none waits for another's result.

extern "C" __global__ void multiply_add(float* sums, int rounds) {
  const float factor = 1.0f - 1e-6f * static_cast<float>(threadIdx.x);
  float chains[CHAINS];
#pragma unroll
  for (int i = 0; i < CHAINS; ++i) chains[i] = static_cast<float>(i);
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int i = 0; i < CHAINS * STEPS; ++i) chains[i % CHAINS] = chains[i % CHAINS] * factor + 1.0f;
  }
  float sum = 0.0f;
  for (const float chain : chains) sum += chain;
  sums[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}
