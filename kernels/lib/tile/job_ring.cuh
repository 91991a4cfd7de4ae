// A scheduler for blocks whose warps have different tasks (sm_90).
#pragma once

#include "kiln/nvidia/ring.cuh"
#include "kiln/wave.cuh"

namespace kiln {

// A work queue in shared memory, for warps that have no barrier in common. One warp posts the jobs, and every
// reader goes through them in turn. A Job has exists(), which is false after the last.
template <class Job, int SLOTS = 2>
class JobRing {
 public:
  // By one thread, before Barrier::publish() and a barrier. Readers are threads.
  KILN_DEVICE void init(u32 readers) { ring_.init(readers); }

  // By a whole warp, of which one lane calls `take`. So many jobs have been posted before.
  template <class Take>
  KILN_DEVICE void post(u32 number, Take take) {
    const auto at = RingCursor<SLOTS>::after(number);
    if (lane_index() == 0) {
      ring_.await_empty(at);
      jobs_[at.index] = take();
      ring_.full[at.index].arrive();
    }
    __syncwarp();
  }

  // `work` also gets the number of jobs before its own.
  template <class Work>
  KILN_DEVICE void for_each(Work work) {
    for (u32 done = 0;; ++done) {
      done = shuffle(done, 0);  // so that what follows from it takes no thread's registers
      const auto at = RingCursor<SLOTS>::after(done);
      ring_.await_full(at);
      if (ballot(jobs_[at.index].exists()) == 0) return;  // likewise
      work(jobs_[at.index], done);
      ring_.empty[at.index].arrive();
    }
  }

 private:
  Job jobs_[SLOTS];
  Ring<SLOTS> ring_;
};

}  // namespace kiln
