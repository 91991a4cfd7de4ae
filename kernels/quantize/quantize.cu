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

// Of the first pieces, which hold all of a short row.
KILN_DEVICE float largest_size(const Share::Held<T>& x, int pieces = HELD) {
  float largest = 0.0f;
#pragma unroll
  for (int p = 0; p < HELD; ++p)
    if (p < pieces) largest = fmaxf(largest, largest_finite_size<Vector<T>::kSize>(x.pieces[p]));
  return largest;
}

KILN_DEVICE Share::Held<Q> rounded(const Share::Held<T>& x, const Quantizer<Q>& quantizer,
                                   int pieces = HELD) {
  Share::Held<Q> results = {};
#pragma unroll
  for (int p = 0; p < HELD; ++p)
    if (p < pieces)
      results.pieces[p] = Share::Held<Q>::Piece::of([&](int i) { return quantizer(x.pieces[p][i]); });
  return results;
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
  const int pieces = call.K <= blockDim.x * Share::kCount / 2 ? HELD / 2 : HELD;
  Share::Held<T> held;
  float largest = 0.0f;
  int chunk = -1;
#pragma unroll 1
  do {
    held = share(++chunk).load(x);
    largest = fmaxf(largest, largest_size(held, pieces));
  } while (share(chunk + 1).first < call.K);
  const Quantizer<Q> quantizer(largest_in_block(largest));
  if (threadIdx.x == 0) call.scales[row * call.scales_row] = quantizer.scale;
#pragma unroll 1
  while (true) {
    share(chunk).store(rounded(held, quantizer, pieces), call.q[row]);
    if (chunk == 0) break;
    held = share(--chunk).load(x);
  }
}

// A few lanes have 128 elements of a row.
KILN_DEVICE void quantize_block(const Call& call, i64 scale_columns) {
  constexpr int kLanes = kScaleBlock / Share::kCount;
  const i64 number = i64{blockIdx.x} * (blockDim.x / kLanes) + threadIdx.x / kLanes;
  const i64 place = number / scale_columns, row = min(place, call.M - 1);
  const int column = static_cast<int>(number - place * scale_columns);
  // Lanes past the last row still join the reduction.
  const Share share = Share::of(threadIdx.x % kLanes, kLanes, place == row ? call.K : 0, column);
  const Share::Held<T> held = share.load(call.x[row]);
  const Quantizer<Q> quantizer(wave_reduce<kLanes>(largest_size(held), Max{}));
  if (place == row && threadIdx.x % kLanes == 0)
    call.scales[row * call.scales_row + column * call.scales_column] = quantizer.scale;
  share.store(rounded(held, quantizer), call.q[row]);
}

// A block's loads all come before its stores, and too few blocks fit on a multiprocessor to keep memory busy.
// So each also asks for a tile of a later block. A thread has one line of the cache.
KILN_DEVICE void prefetch_tile(const Call& call, u32 number, u32 scale_columns) {
  const u32 down = number / scale_columns, across = number - down * scale_columns;
  const u32 row = down * kScaleBlock + threadIdx.x / sizeof(T);
  const u32 column = across * kScaleBlock + threadIdx.x % sizeof(T) * (kScaleBlock / sizeof(T));
  if (threadIdx.x < kScaleBlock * sizeof(T) && row < call.M && column < call.K)
    prefetch(call.x.data + row * call.x.stride + column);
}

// A thread's pieces lie below each other, so that each load and store takes whole lines of the cache. With
// Whole::kAlways the tensors are plain matrices of whole pieces.
template <Whole WHOLE>
KILN_DEVICE void quantize_tile(const Call& call, u32 scale_columns, u32 multiprocessors) {
  using Piece = RowShare<Vector<T>::kSize, 1, WHOLE>;
  constexpr int kLanes = kScaleBlock / Piece::kCount, kRowsAtOnce = kScaleBlock / HELD;
  const u32 down = blockIdx.x / scale_columns, across = blockIdx.x - down * scale_columns;
  const auto for_each_piece = [&](auto rows, auto visit) {
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
      const int row = down * kScaleBlock + i * kRowsAtOnce + threadIdx.x / kLanes;
      visit(i,
            WHOLE == Whole::kAlways ? rows.data + row * rows.stride
                                    : rows[min(row, static_cast<int>(call.M - 1))],
            Piece::of(threadIdx.x % kLanes, kLanes, row < call.M ? call.K : 0, across));
    }
  };
  Share::Held<T> held;
  for_each_piece(call.x,
                 [&](int i, const T* row, Piece piece) { held.pieces[i] = piece.load(row).pieces[0]; });
  if constexpr (WHOLE == Whole::kAlways) prefetch_tile(call, blockIdx.x + multiprocessors, scale_columns);
  const Quantizer<Q> quantizer(largest_in_block(largest_size(held)));
  if (threadIdx.x == 0) call.scales[down * call.scales_row + across * call.scales_column] = quantizer.scale;
  held.keep_packed();
  const Share::Held<Q> results = rounded(held, quantizer);
  for_each_piece(call.q,
                 [&](int i, Q* row, Piece piece) { piece.template store<Q>({results.pieces[i]}, row); });
}

template <class Element>
KILN_DEVICE bool is_plain(const Rows<Element>& rows, i64 columns) {
  constexpr int kPiece = Vector<T>::kSize;
  return rows.inner_rows == 0 && (rows.stride | columns) % kPiece == 0 &&
         reinterpret_cast<u64>(rows.data) % (kPiece * sizeof(Element)) == 0;
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    quantize_groups(const Call call, i64 scale_columns, i64 multiprocessors) {
  await_previous_kernel();
  if constexpr (group == group_row)
    quantize_row(call, blockIdx.x);
  else if constexpr (group == group_block)
    quantize_block(call, scale_columns);
  else if constexpr (group == group_tile)
    is_plain(call.x, call.K) && is_plain(call.q, call.K)
        ? quantize_tile<Whole::kAlways>(call, scale_columns, multiprocessors)
        : quantize_tile<Whole::kUsually>(call, scale_columns, multiprocessors);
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
