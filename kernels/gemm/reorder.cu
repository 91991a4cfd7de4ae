// Copies a with its columns in the order of the packed weights'. A thread has one element.
#include "kiln/math.cuh"
#include "kiln/overlap.cuh"

using namespace kiln;

extern "C" __global__ void __launch_bounds__(THREADS) reorder(const Call call, T* reordered) {
  constexpr u32 kBlocksARow = cdiv<u32>(K, THREADS);
  const u32 row = blockIdx.x / kBlocksARow, k = blockIdx.x % kBlocksARow * THREADS + threadIdx.x;
  await_previous_kernel();
  if (k >= K) return;
  const u32 source = call.order[k];
  reordered[row * i64{K} + k] = source < K ? call.a[row * call.a_row + source] : T{};
}
