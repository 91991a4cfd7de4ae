#include <cooperative_groups.h>
#include <cub/block/block_reduce.cuh>
#include <cuda/std/limits>
#include <cuda_fp16.h>
#include <stdint.h>

namespace engine {

template <typename S, int kThreads>
__global__ void block_sum(float* out, const S* in, uint32_t columns) {
  using Reduce = cub::BlockReduce<float, kThreads>;
  __shared__ typename Reduce::TempStorage storage;
  const auto block = cooperative_groups::this_thread_block();
  float sum = 0;
  for (uint32_t i = block.thread_rank(); i < columns; i += kThreads) sum += __half2float(in[blockIdx.x * columns + i]);
  sum = Reduce(storage).Sum(sum);
  if (block.thread_rank() == 0) out[blockIdx.x] = fminf(sum, cuda::std::numeric_limits<float>::max());
}

}  // namespace engine
