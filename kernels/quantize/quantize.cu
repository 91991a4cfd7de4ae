// Quantising to 8 bits. Some threads share a group, and each holds HELD pieces of sixteen bytes in registers
// from the search for the largest size until they are rounded. So x is read once.
//
// There are two exceptions. What a block cannot hold of a long row is read again, from the cache. And where
// the group is the whole tensor, the search and the rounding are two launches.
#include "kiln/overlap.cuh"
#include "kiln/quantize.cuh"
#include "kiln/row.cuh"
#include "kiln/wave.cuh"

using namespace kiln;
using Share = RowShare<Vector<T>::kSize, HELD>;

KILN_DEVICE float largest_size(const Share::Held<T>& x) { return largest_finite_size<Share::kCount>(x); }

KILN_DEVICE Share::Held<Q> rounded(const Share::Held<T>& x, const Quantizer<Q>& quantizer) {
  return Share::Held<Q>::of([&](int i) { return quantizer(x[i]); });
}

// The block's size follows the row's, so that one kernel serves every K. A kernel makes this call once.
KILN_DEVICE float largest_in_block(float size) {
  __shared__ float of_waves[MOST_THREADS / kWaveSize];
  size = whole_wave(size, Max{});
  if (lane_index() == 0) of_waves[wave_index()] = size;
  __syncthreads();
  return whole_wave(lane_index() < static_cast<int>(blockDim.x / kWaveSize) ? of_waves[lane_index()] : 0.0f,
                    Max{});
}

KILN_DEVICE void quantize_row(const Call& call, i64 row) {
  const auto share = [&](int chunk) { return Share::of(threadIdx.x, blockDim.x, call.K, chunk); };
  const T* x = call.x[row];
  Share::Held<T> held;
  float largest = 0.0f;
  int chunk = -1;
#pragma unroll 1
  do {
    held = share(++chunk).load(x);
    largest = fmaxf(largest, largest_size(held));
  } while (share(chunk + 1).first < call.K);
  const Quantizer<Q> quantizer(largest_in_block(largest));
  if (threadIdx.x == 0) call.scales[row * call.scales_row] = quantizer.scale;
#pragma unroll 1
  while (true) {
    share(chunk).store(rounded(held, quantizer), call.q[row]);
    if (chunk == 0) break;
    held = share(--chunk).load(x);
  }
}

// A few lanes have 128 elements of a row. For a tile, the block has 128 such rows.
KILN_DEVICE void quantize_block_or_tile(const Call& call, i64 scale_columns) {
  constexpr bool kIsTile = group == group_tile;
  constexpr int kLanes = kScaleBlock / Share::kCount;
  const i64 number = kIsTile ? blockIdx.x : i64{blockIdx.x} * (blockDim.x / kLanes) + threadIdx.x / kLanes;
  const i64 scale_row = number / scale_columns;
  const int scale_column = static_cast<int>(number - scale_row * scale_columns);
  const i64 place = kIsTile ? scale_row * kScaleBlock + threadIdx.x / kLanes : scale_row;
  const i64 row = min(place, call.M - 1);
  // Lanes past the last row still join the reduction.
  const Share share = Share::of(threadIdx.x % kLanes, kLanes, place == row ? call.K : 0, scale_column);
  const Share::Held<T> held = share.load(call.x[row]);
  const Quantizer<Q> quantizer(kIsTile ? largest_in_block(largest_size(held))
                                       : wave_reduce<kLanes>(largest_size(held), Max{}));
  if (kIsTile ? threadIdx.x == 0 : place == row && threadIdx.x % kLanes == 0)
    call.scales[scale_row * call.scales_row + scale_column * call.scales_column] = quantizer.scale;
  share.store(rounded(held, quantizer), call.q[row]);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    quantize_groups(const Call call, i64 scale_columns) {
  await_previous_kernel();
  if constexpr (group == group_row)
    quantize_row(call, blockIdx.x);
  else if constexpr (group != group_whole)
    quantize_block_or_tile(call, scale_columns);
}

// Deals the chunks of all rows to the grid's waves.
template <class Visit>
KILN_DEVICE void for_each_chunk(const Call& call, Visit visit) {
  constexpr int kWaves = MOST_THREADS / kWaveSize;
  const i64 across = cdiv<i64>(call.K, kWaveSize * Share::kCount);
#pragma unroll 1
  for (i64 chunk = blockIdx.x * kWaves + wave_index(); chunk < call.M * across; chunk += gridDim.x * kWaves)
    visit(chunk / across, Share::of(lane_index(), kWaveSize, call.K, chunk % across));
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS) measure_whole(const Call call, float* sizes) {
  float largest = 0.0f;
  for_each_chunk(
      call, [&](i64 row, Share share) { largest = fmaxf(largest, largest_size(share.load(call.x[row]))); });
  largest = largest_in_block(largest);
  if (threadIdx.x == 0) sizes[blockIdx.x] = largest;
}

// It has the same grid, of no more blocks than a block has threads.
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    quantize_whole(const Call call, const float* sizes) {
  const Quantizer<Q> quantizer(largest_in_block(threadIdx.x < gridDim.x ? sizes[threadIdx.x] : 0.0f));
  if (blockIdx.x == 0 && threadIdx.x == 0) *call.scales = quantizer.scale;
  for_each_chunk(call, [&](i64 row, Share share) {
    share.store(rounded(share.load(call.x[row]), quantizer), call.q[row]);
  });
}
