// A bitonic sort of integers in a block's registers. Thread t holds places EACH * t and on, so the nearest
// exchanges are within a thread, the next are shuffles, and only the farthest go through shared memory.
#pragma once

#include "kiln/wave.cuh"

namespace kiln {

// Every thread of the block makes every call. A size is a power of two from EACH up; keys past it are
// spoiled.
template <int THREADS, int EACH, class Key>
class BlockSort {
 public:
  using Keys = Key[EACH];

  // Shared memory for THREADS * EACH keys, which nobody is still reading.
  KILN_DEVICE explicit BlockSort(Key* exchange) : exchange_(exchange) {}

  KILN_DEVICE void sort(Keys& keys, int size, bool descending = true) const {
#pragma unroll
    for (int span = 2; span < EACH; span *= 2) {
#pragma unroll
      for (int first = 0; first < EACH; first += span) merge_own(keys + first, span, (first & span) == 0);
    }
#pragma unroll 1
    for (int threads = 1; threads <= size / EACH; threads *= 2)
      merge(keys, size, threads, ((threadIdx.x & threads) == 0) == descending);
  }

  // Descending, and in far fewer steps, for keys that fall and then rise.
  KILN_DEVICE void sort_bitonic(Keys& keys, int size) const { merge(keys, size, size / EACH, true); }

 private:
  static KILN_DEVICE Key pick(Key mine, Key other, bool larger) {
    return (mine < other) == larger ? other : mine;
  }

  static KILN_DEVICE void merge_own(Key* keys, int count, bool descending) {
#pragma unroll
    for (int distance = count / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (int i = 0; i < count; ++i) {
        if ((i & distance) != 0) continue;
        const Key first = keys[i];
        const Key second = keys[i + distance];
        const bool swaps = (first < second) == descending;
        keys[i] = swaps ? second : first;
        keys[i + distance] = swaps ? first : second;
      }
    }
  }

  // Sorts the bitonic sequence that each run of so many threads holds.
  KILN_DEVICE void merge(Keys& keys, int size, int threads, bool descending) const {
    const bool takes_part = wave_index() * kWaveSize * EACH < size;
    int distance = threads / 2;
#pragma unroll 1
    for (; THREADS > kWaveSize && distance >= kWaveSize; distance /= 2) {
#pragma unroll
      for (int i = 0; takes_part && i < EACH; ++i) exchange_[i * THREADS + threadIdx.x] = keys[i];
      __syncthreads();
      const bool larger = ((threadIdx.x & distance) == 0) == descending;
#pragma unroll
      for (int i = 0; takes_part && i < EACH; ++i)
        keys[i] = pick(keys[i], exchange_[i * THREADS + (threadIdx.x ^ distance)], larger);
      __syncthreads();
    }
    if (!takes_part) return;
#pragma unroll 1
    for (; distance > 0; distance /= 2) {
      const bool larger = ((threadIdx.x & distance) == 0) == descending;
#pragma unroll
      for (Key& key : keys) key = pick(key, shuffle_xor(key, distance), larger);
    }
    merge_own(keys, EACH, descending);
  }

  Key* exchange_;
};

}  // namespace kiln
