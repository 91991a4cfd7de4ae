// Subtracts the mean. Each block adds up its share of the values, and then each adds up all the blocks' sums.
#include "kiln/block.cuh"
#include "kiln/hooks/value"

extern "C" __global__ void add_up(const Call call, float* sums) {
  float sum = 0;
  for (long long i = blockIdx.x * THREADS + threadIdx.x; i < call.N; i += gridDim.x * THREADS)
    sum += value(call, i);
  sum = kiln::block_sum<THREADS>(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

extern "C" __global__ void subtract(const Call call, const float* sums) {
  const float mean = kiln::block_sum<THREADS>(threadIdx.x < gridDim.x ? sums[threadIdx.x] : 0.0f) / call.N;
  for (long long i = blockIdx.x * THREADS + threadIdx.x; i < call.N; i += gridDim.x * THREADS)
    call.y[i] = value(call, i) - mean;
}
