// Quantising to 8 bits. LANES threads go over a group twice, sixteen bytes at a time: for its largest size,
// and then, from the cache, to round it. Where the group is the whole tensor, those are two launches.
#include "kiln/block.cuh"
#include "kiln/fp8.cuh"
#include "kiln/math.cuh"
#include "kiln/vector.cuh"

using kiln::i64;
using Vector = kiln::Vector<T>;

constexpr int kSide = 128;

template <class Narrow>
struct Rounding {
  static constexpr float kLargest = Narrow::kMax;
  static KILN_DEVICE Narrow of(float value) { return Narrow(value); }
};

template <>
struct Rounding<kiln::i8> {
  static constexpr float kLargest = 127.0f;
  static KILN_DEVICE kiln::i8 of(float value) {
    return static_cast<kiln::i8>(value != value ? 0.0f : rintf(fminf(fmaxf(value, -kLargest), kLargest)));
  }
};

// Never zero, so that a group of zeros divides safely.
KILN_DEVICE float scale_for(float largest_size) {
  return fmaxf(largest_size / Rounding<Q>::kLargest, 0x1p-126f);
}

// A rectangle of x.
struct Region {
  // Calls `visit(row, place from the left, vector)` for this lane's vectors. Past the edge are zeros.
  template <class Visit>
  KILN_DEVICE void for_each_vector(const Call& call, Visit visit) const {
    const kiln::u32 across = kiln::cdiv(columns, Vector::kSize);
    const T* first_row = call.x[top];
    for (kiln::u32 i = threadIdx.x % LANES; i < rows * across; i += LANES) {
      // Only a tile has several rows, so the others' addresses are worked out once.
      const i64 row = group == group_tile ? top + i / across : top;
      const int within = (group == group_tile ? i % across : i) * Vector::kSize;
      visit(row, within,
            Vector::load_within((group == group_tile ? call.x[row] : first_row) + left, within, columns,
                                T(0.0f)));
    }
  }

  // Of this lane's finite elements.
  KILN_DEVICE float largest_size(const Call& call) const {
    float largest = 0.0f;
    for_each_vector(call, [&](i64, int, const Vector& x) {
#pragma unroll
      for (int i = 0; i < Vector::kSize; ++i)
        largest = fmaxf(largest, fabsf(x[i]) <= kiln::kFloatMax ? fabsf(x[i]) : 0.0f);
    });
    return largest;
  }

  KILN_DEVICE void round(const Call& call, float scale) const {
    Q* first_row = call.q[top];
    for_each_vector(call, [&](i64 row, int within, const Vector& x) {
      Q rounded[Vector::kSize];
#pragma unroll
      for (int i = 0; i < Vector::kSize; ++i) rounded[i] = Rounding<Q>::of(x[i] / scale);
      kiln::bit_cast<kiln::Vector<Q, Vector::kSize>>(rounded).store_within(
          (group == group_tile ? call.q[row] : first_row) + left, within, columns);
    });
  }

  i64 top;
  i64 left;
  int rows;
  int columns;
};

KILN_DEVICE float largest_among_lanes(float size) {
  return kiln::group_reduce<LANES>(size, kiln::Max{}, 0.0f);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    quantize_groups(const Call call, i64 scale_rows, i64 scale_columns) {
  const i64 height = group == group_tile ? kSide : 1;
  const i64 width = group == group_row ? call.K : kSide;
  const i64 number = i64{blockIdx.x} * (THREADS / LANES) + threadIdx.x / LANES;
  const bool is_real = number < scale_rows * scale_columns;
  const i64 scale_row = number / scale_columns;
  const i64 scale_column = number % scale_columns;
  const i64 top = scale_row * height;
  const i64 left = scale_column * width;
  const Region region{top, left, is_real ? static_cast<int>(min(height, call.M - top)) : 0,
                      static_cast<int>(min(width, call.K - left))};
  const float scale = scale_for(largest_among_lanes(region.largest_size(call)));
  if (is_real && threadIdx.x % LANES == 0)
    call.scales[scale_row * call.scales_row + scale_column * call.scales_column] = scale;
  region.round(call, scale);
}

extern "C" __global__ void __launch_bounds__(THREADS) measure_rows(const Call call, float* sizes) {
  float largest = 0.0f;
  for (i64 row = blockIdx.x; row < call.M; row += gridDim.x)
    largest = fmaxf(largest, Region{row, 0, 1, static_cast<int>(call.K)}.largest_size(call));
  largest = largest_among_lanes(largest);
  if (threadIdx.x == 0) sizes[blockIdx.x] = largest;
}

// With the same grid, of no more blocks than a block has threads.
extern "C" __global__ void __launch_bounds__(THREADS) quantize_rows(const Call call, const float* sizes) {
  const float scale = scale_for(largest_among_lanes(threadIdx.x < gridDim.x ? sizes[threadIdx.x] : 0.0f));
  if (blockIdx.x == 0 && threadIdx.x == 0) *call.scales = scale;
  for (i64 row = blockIdx.x; row < call.M; row += gridDim.x)
    Region{row, 0, 1, static_cast<int>(call.K)}.round(call, scale);
}
