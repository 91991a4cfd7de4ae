// A ring of buffers in shared memory, which one party fills and others read in the same order (sm_90).
#pragma once

#include "kiln/nvidia/barrier.cuh"

namespace kiln {

// A place in a ring of COUNT, and the phase of its barriers: whether it has been round an odd number of
// times.
template <int COUNT>
struct RingCursor {
  static KILN_DEVICE RingCursor after(u32 steps) { return {steps % COUNT, steps / COUNT % 2}; }

  KILN_DEVICE void advance() {
    if (++index == COUNT) index = 0, phase ^= 1;
  }

  // By no more than COUNT.
  KILN_DEVICE void advance(u32 steps) {
    index += steps;
    if (index >= COUNT) index -= COUNT, phase ^= 1;
  }

  u32 index = 0;
  u32 phase = 0;
};

// The barriers. The buffers are apart, since they often need far more alignment.
template <int COUNT>
struct Ring {
  using Cursor = RingCursor<COUNT>;

  // By one thread, before Barrier::publish(). So many arrivals free a buffer, and so many fill it.
  KILN_DEVICE void init(u32 readers, u32 writers = 1) {
    for (int i = 0; i < COUNT; ++i) full[i].init(writers), empty[i].init(readers);
  }

  KILN_DEVICE void await_empty(Cursor at) const { empty[at.index].await(at.phase ^ 1); }
  KILN_DEVICE void await_full(Cursor at) const { full[at.index].await(at.phase); }

  Barrier full[COUNT];
  Barrier empty[COUNT];
};

}  // namespace kiln
