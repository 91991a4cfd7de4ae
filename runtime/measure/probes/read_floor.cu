// Each block reads one contiguous piece of x, with LOADS independent 16-byte loads a thread.
#include "kiln/vector.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    read_floor(const unsigned* x, long long n, unsigned* sink) {
  const long long first = static_cast<long long>(blockIdx.x) * THREADS * LOADS + threadIdx.x;
  unsigned mixed = 0;
#pragma unroll
  for (int i = 0; i < LOADS; ++i) {
    const auto vector = kiln::Vector<unsigned>::load(x + 4 * min(first + i * THREADS, n - 1));
    for (const unsigned word : vector.words) mixed ^= word;
  }
  // Almost never true, but the compiler cannot know that.
  if (mixed == 0x9e3779b9u) *sink = mixed;
}
