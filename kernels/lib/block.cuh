// Reductions and scans across a one-dimensional block of THREADS threads, in a fixed order.
// Every thread must make the call, which is also a barrier.
#pragma once

#include "kiln/wave.cuh"

namespace kiln {

// Shares out the indices below `count`. Not a barrier, and not unrolled: for short loops.
template <int THREADS, class Visit>
KILN_DEVICE void block_for_each(int count, Visit visit) {
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < count; i += THREADS) visit(i);
}

// Publishes one value a wave, from lane `speaker`. Lane i gets wave i's value, and spare lanes get `spare`.
template <int THREADS, class Value>
KILN_DEVICE Value gather_waves(Value value, int speaker, Value spare) {
  constexpr int kWaves = THREADS / kWaveSize;
  static_assert(THREADS % kWaveSize == 0 && kWaves <= kWaveSize, "a block is a whole number of waves");
  __shared__ Value published[kWaves];
  if (lane_index() == speaker) published[wave_index()] = value;
  __syncthreads();
  const Value read = published[min(lane_index(), kWaves - 1)];
  __syncthreads();
  if (lane_index() >= kWaves) return spare;
  return read;
}

// Gives every thread the result.
template <int THREADS, class Value, class Op>
KILN_DEVICE Value block_reduce(Value value, Op op, Value identity) {
  if constexpr (THREADS == kWaveSize) return __syncthreads(), whole_wave(value, op);
  return whole_wave(gather_waves<THREADS>(whole_wave(value, op), 0, identity), op);
}

template <int THREADS, class Value>
KILN_DEVICE Value block_sum(Value value) {
  return block_reduce<THREADS>(value, Sum{}, Value{0});
}

// For work that takes either an aligned group of a wave's LANES, or a whole block of so many threads.
template <int LANES, class Value, class Op>
KILN_DEVICE Value group_reduce(Value value, Op op, Value identity) {
  if constexpr (LANES > kWaveSize)
    return block_reduce<LANES>(value, op, identity);
  else
    return wave_reduce<LANES>(value, op);
}

template <class Value>
struct Prefix {
  Value before;  // the sum over lower threads
  Value total;
};

// For integers.
template <int THREADS, class Value>
KILN_DEVICE Prefix<Value> block_prefix_sum(Value value) {
  const Value through = wave_inclusive_sum(value);
  const Value of_wave = gather_waves<THREADS>(through, kWaveSize - 1, Value{0});
  const Value earlier_waves = whole_wave(lane_index() < wave_index() ? of_wave : Value{0}, Sum{});
  return {earlier_waves + through - value, whole_wave(of_wave, Sum{})};
}

}  // namespace kiln
