// One block a row. T and THREADS come from row_sum.json.
#include "kiln/block.cuh"

extern "C" __global__ void row_sum(const T* x, long long row_stride, long long n, float scale, float* sums) {
  const T* row = x + blockIdx.x * row_stride;
  float sum = 0.0f;
  for (long long i = threadIdx.x; i < n; i += THREADS) sum += row[i];
  sum = kiln::block_sum<THREADS>(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = scale * sum;
}
