// The blocks that share one piece of work: a cluster (sm_90 and later), or a block on its own.
// Members write their results into the leader's shared memory. The grid is one-dimensional.
#pragma once

namespace kiln {

// Every thread calls announce(), then await_members() before its first store_to_leader(), then sync().
template <bool CLUSTER>
struct Team;

template <>
struct Team<false> {
  static KILN_DEVICE u32 index() { return blockIdx.x; }
  static KILN_DEVICE int size() { return 1; }
  static KILN_DEVICE int rank() { return 0; }
  static KILN_DEVICE void announce() {}
  static KILN_DEVICE void await_members() {}
  static KILN_DEVICE void store_to_leader(float* shared, float value) { *shared = value; }
  static KILN_DEVICE void sync() { __syncthreads(); }
};

#if KILN_CUDA && __CUDA_ARCH__ >= 900
template <>
struct Team<true> {
  static KILN_DEVICE u32 index() {
    u32 value;
    asm("mov.u32 %0, %%clusterid.x;" : "=r"(value));
    return value;
  }
  static KILN_DEVICE int size() {
    int value;
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(value));
    return value;
  }
  static KILN_DEVICE int rank() {
    int value;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(value));
    return value;
  }

  // A block's shared memory exists only once that block has started.
  static KILN_DEVICE void announce() { asm volatile("barrier.cluster.arrive.relaxed;"); }
  static KILN_DEVICE void await_members() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

  static KILN_DEVICE void store_to_leader(float* shared, float value) {
    u32 address = static_cast<u32>(__cvta_generic_to_shared(shared));
    asm("mapa.shared::cluster.u32 %0, %0, 0;" : "+r"(address));
    asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(address), "f"(value) : "memory");
  }

  static KILN_DEVICE void sync() {
    asm volatile("barrier.cluster.arrive.release;\n\tbarrier.cluster.wait.acquire;" ::: "memory");
  }
};
#endif

}  // namespace kiln
