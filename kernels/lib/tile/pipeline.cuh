// Which of a ring of stages is being filled, and which is being read. The stages themselves are the kernel's.
//
// A producer calls acquire() for a free stage, starts its loads, and calls commit(). A consumer calls wait()
// for a full stage, reads it, and calls release(). Each kernel writes its own loop from those four calls. The
// pipeline over TMA is in tma.cuh.
#pragma once

#if KILN_SM >= 90
#include "kiln/nvidia/tma.cuh"
#elif KILN_SM >= 80
#include "kiln/nvidia/shared.cuh"
#endif

namespace kiln {

// Through registers, by cp.async, or by TMA.
enum class Copy { kPlain, kAsync, kTma };

// The best way for a whole block to copy aligned rows on this target.
constexpr Copy kBlockCopy = KILN_SM >= 80 ? Copy::kAsync : Copy::kPlain;

// Every thread of the block is both producer and consumer, and makes every call. LAG is the number of earlier
// stages that asynchronous products may still be reading. With plain copies one stage is enough, since the
// next waits in registers. With BY_A_WAVE, each wave has a pipeline of its own, and waits for no other.
template <int STAGES, Copy COPY = kBlockCopy, int LAG = 0, bool BY_A_WAVE = false>
class Pipeline {
  static_assert(COPY != Copy::kTma, "the pipeline over TMA needs kiln/tile/tma.cuh");
  static_assert(COPY == Copy::kPlain || KILN_SM >= 80, "cp.async needs sm_80; use Copy::kPlain");
  static_assert(STAGES >= (COPY == Copy::kPlain ? 1 : LAG + 2),
                "cp.async needs a stage to fill, beside those that are being read");

 public:
  // So many stages are committed before the first wait, and one more after each.
  static constexpr int kAhead = COPY == Copy::kPlain ? 1 : STAGES - 1 - LAG;

  KILN_DEVICE int acquire() const { return filling_; }

  // Also when there is nothing left to load, since waits count the commits.
  KILN_DEVICE void commit() {
#if KILN_SM >= 80
    if constexpr (COPY == Copy::kAsync) commit_copies();
#endif
    filling_ = after(filling_);
  }

  // It is a barrier, after which the stage before is free too.
  template <bool FOR_WGMMA = false>
  KILN_DEVICE void wait() const {
#if KILN_SM >= 80
    if constexpr (COPY == Copy::kAsync) await_copies<kAhead - 1>();
#endif
#if KILN_SM >= 90
    if constexpr (FOR_WGMMA) fence_proxy_async();
#endif
    sync();
  }

  static KILN_DEVICE void sync() { BY_A_WAVE ? __syncwarp() : __syncthreads(); }

  // The stage that was waited for.
  KILN_DEVICE int front() const { return reading_; }

  // After the commit that followed its wait.
  KILN_DEVICE void release() {
    if constexpr (STAGES == 1) sync();
    if constexpr (kAhead == STAGES - 1) filling_ = reading_;  // so that the compiler needs only one counter
    reading_ = after(reading_);
  }

 private:
  static KILN_DEVICE int after(int stage) { return stage + 1 == STAGES ? 0 : stage + 1; }

  int filling_ = 0;
  int reading_ = 0;
};

}  // namespace kiln
