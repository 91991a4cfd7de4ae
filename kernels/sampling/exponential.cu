// Fills rows with exponential noise. A thread makes four neighbours from one block of Philox's bits.
#include "kiln/random.cuh"
#include "kiln/vector.cuh"

using namespace kiln;

extern "C" __global__ void __launch_bounds__(THREADS) fill_exponential(const Call call, i64 blocks_a_row) {
  const u32 row = blockIdx.x / static_cast<u32>(blocks_a_row);
  const u32 quad = blockIdx.x % static_cast<u32>(blocks_a_row) * THREADS + threadIdx.x;
  const RandomBits bits = Noise::of_row(call.seed, call.offset, row).bits(quad);
  const float mean = 1.0f / call.rate;
  Vector<T, 4>::of([&](int i) {
    return fmaf(exponential(bits.words[i]), mean, call.epsilon);
  }).store_within(call.noise + row * call.noise_stride, 4 * quad, static_cast<int>(call.V));
}
