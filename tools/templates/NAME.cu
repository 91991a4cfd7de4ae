// A thread for each element. T and THREADS come from NAME.json.
extern "C" __global__ void NAME_kernel(const T* x, T* y, float a, long long n) {
  const long long i = static_cast<long long>(blockIdx.x) * THREADS + threadIdx.x;
  if (i < n) y[i] = T(a * float(x[i]) + 1.0f);
}
