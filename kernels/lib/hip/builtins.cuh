// The CUDA C++ dialect on AMD, from Clang's builtins and no HIP header. The renderer includes this before
// anything else.
#pragma once

// As with NVRTC, a function needs no __device__.
#pragma clang force_cuda_host_device begin

#ifdef KILN_MAX_REGISTERS
// Where vector and accumulator registers are one file, Clang counts both halves for each one named here.
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define __global__ __attribute__((global, amdgpu_num_vgpr(KILN_MAX_REGISTERS / 2)))
#else
#define __global__ __attribute__((global, amdgpu_num_vgpr(KILN_MAX_REGISTERS)))
#endif
#else
#define __global__ __attribute__((global))
#endif

#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))

// The second bound is CUDA's, in blocks a multiprocessor. Clang wants waves for each of its four SIMDs. These
// are functions because a macro would split `Tile<8, 8>::kThreads` at its comma.
namespace kiln::dialect {
constexpr int bound_threads(int threads, int = 1) { return threads; }
constexpr int bound_waves(int threads, int blocks = 1) {
  return ((threads + KILN_WAVE_SIZE - 1) / KILN_WAVE_SIZE * blocks + 3) / 4;
}
}  // namespace kiln::dialect
#define __launch_bounds__(...)                                                                \
  __attribute__((amdgpu_flat_work_group_size(1, ::kiln::dialect::bound_threads(__VA_ARGS__)), \
                 amdgpu_waves_per_eu(::kiln::dialect::bound_waves(__VA_ARGS__))))

using size_t = decltype(sizeof(0));

inline void* memcpy(void* to, const void* from, size_t bytes) { return __builtin_memcpy(to, from, bytes); }
inline void* memset(void* to, int byte, size_t bytes) { return __builtin_memset(to, byte, bytes); }
extern "C" int printf(const char*, ...);

#include "kiln/hip/threads.cuh"
// These build on it.
#include "kiln/dialect/atomics.cuh"
#include "kiln/dialect/bits.cuh"
#include "kiln/dialect/math.cuh"
#include "kiln/dialect/shuffles.cuh"
#include "kiln/dialect/vectors.cuh"
