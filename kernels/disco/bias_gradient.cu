// The gradient of a layer's bias. A block sums one channel over the batch and the grid, in a fixed order.
#include "kiln/block.cuh"
#include "kiln/vector.cuh"

extern "C" __global__ void disco_bias_gradient(const Call call) {
  using Vector = kiln::Vector<T>;
  const int points = static_cast<int>(call.N);
  float sums[Vector::kSize] = {};
#pragma unroll 1
  for (kiln::i64 item = 0; item < call.B; ++item) {
    const T* field = call.grad_output + item * call.batch_stride + blockIdx.x * call.channel_stride;
#pragma unroll 2
    for (int first = threadIdx.x * Vector::kSize; first < points; first += THREADS * Vector::kSize) {
      const Vector values = Vector::load_within(field, first, points, T(0.0f));
#pragma unroll
      for (int i = 0; i < Vector::kSize; ++i) sums[i] += values[i];
    }
  }
  float sum = 0;
#pragma unroll
  for (const float part : sums) sum += part;
  sum = kiln::block_sum<THREADS>(sum);
  if (threadIdx.x == 0) call.grad_bias[blockIdx.x] = Addend(sum);
}
