// Shared memory by its 32-bit addresses: asynchronous copies, and moves of 8 x 8 matrices (sm_80).
#pragma once

#include "kiln/nvidia/layouts.cuh"

#if KILN_CPU
#include "kiln/cpu/nvidia/shared.cuh"
#else

namespace kiln {

KILN_DEVICE u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

KILN_DEVICE u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// Copies BYTES, 4 or 16, of which only the first `valid` are read; the rest become zeros.
//
// With Reuse::kNone, `to` must not be a sum with a term that a whole warp shares, unless that is a constant.
// NVRTC 13.0 would then make an illegal instruction.
template <int BYTES, Reuse REUSE = Reuse::kSome>
KILN_DEVICE void copy_async(u32 to, const void* from, u32 valid = BYTES) {
  if constexpr (BYTES == 16 && REUSE == Reuse::kNone)
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(to), "l"(from),
                 "r"(valid), "l"(evict_first())
                 : "memory");
  else if constexpr (BYTES == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(valid) : "memory");
}

KILN_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until at most so many of this thread's committed groups are left.
template <int LEFT>
KILN_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
}

// Four matrices of 8 rows of 16 bytes. Lane l names row l % 8 of matrix l / 8, and holds 4 bytes of each.
struct Matrices {
  u32 words[4];

  static KILN_DEVICE Matrices load(u32 row_address) {
    Matrices m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.words[0]), "=r"(m.words[1]), "=r"(m.words[2]), "=r"(m.words[3])
                 : "r"(row_address)
                 : "memory");
    return m;
  }

  // Each matrix of 16-bit elements is transposed on the way.
  static KILN_DEVICE Matrices load_transposed(u32 row_address) {
    Matrices m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.words[0]), "=r"(m.words[1]), "=r"(m.words[2]), "=r"(m.words[3])
                 : "r"(row_address)
                 : "memory");
    return m;
  }

  // From sm_90 on.
  KILN_DEVICE void store(u32 row_address) const {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  }

  KILN_DEVICE void store_transposed(u32 row_address) const {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  }
};

// A barrier for THREADS of a block, in whole warps. Its number is from 1 to 15; __syncthreads() has 0.
template <int THREADS>
KILN_DEVICE void sync_some(u32 number) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(THREADS) : "memory");
}

KILN_DEVICE void store_shared(u32 address, u32 first, u32 second) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(first), "r"(second) : "memory");
}

}  // namespace kiln

#endif
