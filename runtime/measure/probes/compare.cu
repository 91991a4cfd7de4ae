// A grid-stride loop. An infinity matches only itself, and a NaN only another.

KILN_DEVICE bool matches(double got, double wanted, double absolute, double relative) {
  if (got == wanted || (got != got && wanted != wanted)) return true;
  const bool is_finite = wanted - wanted == 0;
  return is_finite && fabs(got - wanted) <= absolute + relative * fabs(wanted);
}

extern "C" __global__ void compare(const T* got, const T* wanted, long long n, double absolute,
                                   double relative, kiln::u64* mismatches) {
  const long long stride = static_cast<long long>(gridDim.x) * THREADS;
  kiln::u64 count = 0;
  for (long long i = static_cast<long long>(blockIdx.x) * THREADS + threadIdx.x; i < n; i += stride) {
    if (matches(got[i], wanted[i], absolute, relative)) continue;
    if (count++ == 0) atomicMin(&mismatches[1], static_cast<kiln::u64>(i));
  }
  if (count != 0) atomicAdd(&mismatches[0], count);
}
