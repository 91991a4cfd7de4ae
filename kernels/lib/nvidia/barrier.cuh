// Hopper's barriers in shared memory, which also count bytes.
#pragma once

#include "kiln/nvidia/shared.cuh"

#if KILN_CPU
#include "kiln/cpu/nvidia/barrier.cuh"
#else

namespace kiln {

// It passes through phases. One ends when the set number have arrived, and all expected bytes have too.
class Barrier {
 public:
  KILN_DEVICE void init(u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  // After the last init, and before the block or cluster synchronises.
  static KILN_DEVICE void publish() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

  KILN_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  // At this barrier's twin in another block of the cluster. It does not make this thread's writes visible
  // there.
  KILN_DEVICE void arrive_in(u32 member) {
    u32 twin;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(address()), "r"(member));
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(twin) : "memory");
  }

  KILN_DEVICE void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }

  // Arrives once this thread's earlier copy_async calls are done.
  KILN_DEVICE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  // For the end of the phase with that parity. The one before the first counts as odd, and as over.
  KILN_DEVICE void await(u32 parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  KILN_DEVICE u32 address() const { return shared_address(&state_); }

 private:
  u64 state_;
};

}  // namespace kiln

#endif
