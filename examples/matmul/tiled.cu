// A block computes TILE_M x TILE_N outputs, and a thread ROWS x COLUMNS of them. The block walks K a slice at
// a time: while it multiplies one from shared memory, the next is on its way into registers.

// One operand's slice. It is held K-major, so that a thread's values for a step lie side by side.
template <int TILE>
struct Slice {
  static constexpr int kEach = (TILE * TILE_K + THREADS - 1) / THREADS;
  static constexpr int kPitch = TILE + 4;  // staggers the banks

  KILN_DEVICE void fetch(const float* matrix, long long rows, long long k, long long first_k) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int place = i * THREADS + static_cast<int>(threadIdx.x);
      const long long column = first_k + place % TILE_K;
      fetched[i] = place / TILE_K < rows && column < k ? matrix[place / TILE_K * k + column] : 0.0f;
    }
  }

  KILN_DEVICE void publish(float (*shared)[kPitch]) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int place = i * THREADS + static_cast<int>(threadIdx.x);
      if (place < TILE * TILE_K) shared[place % TILE_K][place / TILE_K] = fetched[i];
    }
  }

  float fetched[kEach];
};

extern "C" __global__ void tiled(const float* a, const float* w, float* y, long long m, long long n,
                                 long long k) {
  alignas(16) __shared__ float a_shared[TILE_K][Slice<TILE_M>::kPitch];
  alignas(16) __shared__ float w_shared[TILE_K][Slice<TILE_N>::kPitch];
  const long long top = static_cast<long long>(blockIdx.x) * TILE_M;
  const long long left = static_cast<long long>(blockIdx.y) * TILE_N;
  const int row = static_cast<int>(threadIdx.x) / (TILE_N / COLUMNS) * ROWS;
  const int column = static_cast<int>(threadIdx.x) % (TILE_N / COLUMNS) * COLUMNS;

  Slice<TILE_M> a_slice;
  Slice<TILE_N> w_slice;
  const auto fetch = [&](long long first_k) {
    a_slice.fetch(a + top * k, m - top, k, first_k);
    w_slice.fetch(w + left * k, n - left, k, first_k);
  };
  float sums[ROWS][COLUMNS] = {};
  fetch(0);
  for (long long first_k = 0; first_k < k; first_k += TILE_K) {
    a_slice.publish(a_shared);
    w_slice.publish(w_shared);
    __syncthreads();
    fetch(first_k + TILE_K);
#pragma unroll
    for (int step = 0; step < TILE_K; ++step) {
#pragma unroll
      for (int i = 0; i < ROWS * COLUMNS; ++i)
        sums[i / COLUMNS][i % COLUMNS] +=
            a_shared[step][row + i / COLUMNS] * w_shared[step][column + i % COLUMNS];
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < ROWS * COLUMNS; ++i) {
    const long long y_row = top + row + i / COLUMNS;
    const long long y_column = left + column + i % COLUMNS;
    if (y_row < m && y_column < n) y[y_row * n + y_column] = sums[i / COLUMNS][i % COLUMNS];
  }
}
