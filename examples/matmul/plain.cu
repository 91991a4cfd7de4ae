// A thread an output.
extern "C" __global__ void plain(const float* a, const float* w, float* y, long long m, long long n,
                                 long long k) {
  const long long i = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= m * n) return;
  float sum = 0.0f;
  for (long long j = 0; j < k; ++j) sum += a[i / n * k + j] * w[i % n * k + j];
  y[i] = sum;
}
