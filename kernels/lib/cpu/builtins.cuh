// The CUDA C++ dialect on the CPU. The renderer includes this before anything else.
#pragma once

#define __global__ __attribute__((visibility("hidden")))
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// A host thread runs one block at a time, so its thread-local storage is that block's.
#define __shared__ thread_local

using size_t = decltype(sizeof(0));

extern "C" {
void* memcpy(void*, const void*, size_t) noexcept;
void* memset(void*, int, size_t) noexcept;
int printf(const char*, ...);
}

#include "kiln/cpu/threads.cuh"
// These build on it.
#include "kiln/dialect/atomics.cuh"
#include "kiln/dialect/bits.cuh"
#include "kiln/dialect/math.cuh"
#include "kiln/dialect/shuffles.cuh"
#include "kiln/dialect/vectors.cuh"
