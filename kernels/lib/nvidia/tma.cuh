// The tensor memory accelerator (sm_90): one thread moves a box of a tensor. What lies outside the tensor
// reads as zeros, and is not written, but for the rest of the 16 bytes that a row ends in.
#pragma once

#include "kiln/nvidia/barrier.cuh"

#if KILN_CPU
#include "kiln/cpu/nvidia/tma.cuh"
#else

namespace kiln {

// The policy is the last operand, and is used if REUSE says so.
#define KILN_BULK(instruction, operands, policy, ...)                                                      \
  if constexpr (REUSE == Reuse::kNone)                                                                     \
    asm volatile(instruction ".L2::cache_hint " operands ", " policy ";" ::__VA_ARGS__, "l"(evict_first()) \
                 : "memory");                                                                              \
  else                                                                                                     \
    asm volatile(instruction " " operands ";" ::__VA_ARGS__ : "memory")

// From a variant's `tensor_maps`. Take it as `const __grid_constant__ kiln::TensorMap`.
struct alignas(64) TensorMap {
  KILN_DEVICE void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }

  // Into L2 only, so it is safe whatever an earlier kernel is still writing.
  template <Reuse REUSE>
  KILN_DEVICE void prefetch(Coordinate at) const {
    KILN_BULK("cp.async.bulk.prefetch.tensor.3d.L2.global", "[%0, {%1, %2, %3}]", "%4", "l"(this),
              "r"(at.column), "r"(at.row), "r"(at.batch));
  }

  template <Reuse REUSE>
  KILN_DEVICE void load(Coordinate at, u32 to, Barrier& done) const {
    KILN_BULK("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes",
              "[%0], [%1, {%2, %3, %4}], [%5]", "%6", "r"(to), "l"(this), "r"(at.column), "r"(at.row),
              "r"(at.batch), "r"(done.address()));
  }

  template <Reuse REUSE>
  KILN_DEVICE void load(MatrixCoordinate at, u32 to, Barrier& done) const {
    KILN_BULK("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes",
              "[%0], [%1, {%2, %3}], [%4]", "%5", "r"(to), "l"(this), "r"(at.column), "r"(at.row),
              "r"(done.address()));
  }

  template <Reuse REUSE>
  KILN_DEVICE void load(HeadCoordinate at, u32 to, Barrier& done) const {
    KILN_BULK("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes",
              "[%0], [%1, {%2, %3, %4, %5}], [%6]", "%7", "r"(to), "l"(this), "r"(at.column), "r"(at.head),
              "r"(at.row), "r"(at.batch), "r"(done.address()));
  }

  // To the same address, and the same barrier, in each block of the cluster that has a bit in `members`.
  template <Reuse REUSE>
  KILN_DEVICE void multicast(Coordinate at, u32 to, Barrier& done, u16 members) const {
    KILN_BULK(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster",
        "[%0], [%1, {%2, %3, %4}], [%5], %6", "%7", "r"(to), "l"(this), "r"(at.column), "r"(at.row),
        "r"(at.batch), "r"(done.address()), "h"(members));
  }

  KILN_DEVICE void store(Coordinate at, u32 from) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n\t"
        "cp.async.bulk.commit_group;" ::"l"(this),
        "r"(at.column), "r"(at.row), "r"(at.batch), "r"(from)
        : "memory");
  }

  u64 opaque[16];
};

#undef KILN_BULK

// Into L2. The address and the size are multiples of 16.
KILN_DEVICE void prefetch_bytes(const void* address, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes) : "memory");
}

// True in one lane of a whole warp. The compiler then issues that lane's TMA without a loop over lanes.
KILN_DEVICE bool is_elected() {
  u32 chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen != 0;
}

// Each thread that wrote shared memory calls this before TMA or WGMMA reads it.
KILN_DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Counts as one of this thread's stores, for a turn in which it has none.
KILN_DEVICE void skip_store() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Until at most so many of this thread's stores are still reading shared memory.
template <int LEFT>
KILN_DEVICE void await_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(LEFT) : "memory");
}

}  // namespace kiln

#endif
