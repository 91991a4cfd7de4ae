// A communicator's symmetric heap. Every rank has one of the same size, and a thing lies at the same offset
// in each, so a kernel reaches a peer's copy through its own. docs/distributed.md has the rules.
//
// Each thread of a one-dimensional block makes one Heap, and all make each call but for the accessors. A wait
// gives up after the communicator's time-out, or once any rank has failed, and then returns false to the
// whole block.
#pragma once

#include "kiln/heap_head.h"
#include "kiln/system.cuh"

namespace kiln {

class Heap {
 public:
  using Arrival = heap_head::Arrival;
  using Fault = heap_head::Fault;
  static constexpr int kMostRanks = heap_head::kMostRanks;

  KILN_DEVICE explicit Heap(u8* base)
      : head_(*reinterpret_cast<heap_head::Head*>(base)),
        rank_(head_.rank),
        world_(head_.world),
        barriers_(head_.barriers[blockIdx.x % heap_head::kMostBlocks]),
        watched_(head_.bases[threadIdx.x % kMostRanks]) {}

  KILN_DEVICE int rank() const { return rank_; }
  KILN_DEVICE int world() const { return world_; }

  // Where `peer` has what this rank has at `own`.
  template <class Value>
  KILN_DEVICE Value* on(int peer, Value* own) const {
    return moved_to(head_.bases[peer], own);
  }

  // Into a peer's copy of `to`, from any memory.
  template <class Value>
  KILN_DEVICE void put(int peer, Value* to, const Value* from, i64 count) const {
    copy(on(peer, to), from, count);
  }

  // From a peer's copy of `from`, into any memory.
  template <class Value>
  KILN_DEVICE void get(int peer, Value* to, const Value* from, i64 count) const {
    copy(to, on(peer, from), count);
  }

  // Sets a peer's copy of a counter, after all that this block has read and written.
  template <class Counter>
  KILN_DEVICE void signal(int peer, Counter* counter, Counter value) const {
    system::finish_block();
    if (threadIdx.x == 0) system::release(on(peer, counter), value);
  }

  // Until `peer` has brought this rank's counter to `count`, or up to 2^31 past it.
  KILN_DEVICE bool wait(int peer, const u32* counter, u32 count) const {
    return wait_until(peer, [&] { return has_reached(system::acquire(counter), count); });
  }

  // The same, but it is a fault if the peer got there in another kind of call.
  KILN_DEVICE bool wait(int peer, const Arrival* arrival, Arrival wanted) const {
    return __syncthreads_and(threadIdx.x != 0 || await(peer, arrival, wanted)) != 0;
  }

  // Meets the block with this index on every rank, and then sees all that those had written. All must give
  // the same `call`, which may stand for their sizes.
  KILN_DEVICE bool barrier(u32 call = 0) {
    if (blockIdx.x >= heap_head::kMostBlocks) __trap();
    const Arrival arrival{++barriers_, call};
    const int peer = threadIdx.x;
    bool met = true;
    system::finish_block();
    if (peer < world_) {
      Arrival* arrivals = head_.arrivals[blockIdx.x];
      system::release(moved_to(watched_, arrivals + rank_), arrival);
      if (peer == 0) head_.barriers[blockIdx.x] = barriers_;
      met = await(peer, arrivals + peer, arrival);
    }
    return __syncthreads_and(met) != 0;
  }

  // By any one thread. It ends the waits of every rank, for good, and their hosts report it.
  KILN_DEVICE void fail(Fault fault, int culprit) const {
    if (has_failed()) return;
    const heap_head::Failure failure{fault, static_cast<u8>(rank_), static_cast<u8>(culprit), 0};
#pragma unroll 1
    for (int peer = 0; peer < world_; ++peer) system::release(on(peer, &head_.failure), failure);
  }

 protected:
  static KILN_DEVICE bool has_reached(u32 count, u32 wanted) { return static_cast<int>(count - wanted) >= 0; }

  // One thread tries the condition. A time-out is blamed on `peer`.
  template <class Condition>
  KILN_DEVICE bool wait_until(int peer, Condition holds) const {
    return __syncthreads_and(threadIdx.x != 0 || spin(peer, holds)) != 0;
  }

  heap_head::Head& head_;
  int rank_;
  int world_;
  u32 barriers_;  // that this block has come to, in all launches: so a replayed graph needs no reset
  u8* watched_;   // the heap of the rank with this thread's number, read early to be out of a barrier's way

 private:
  template <class Value>
  static KILN_DEVICE void copy(Value* to, const Value* from, i64 count) {
    for (i64 i = threadIdx.x; i < count; i += blockDim.x) to[i] = from[i];
  }

  template <class Value>
  KILN_DEVICE Value* moved_to(u8* base, Value* own) const {
    return reinterpret_cast<Value*>(base + ((const u8*)own - reinterpret_cast<const u8*>(&head_)));
  }

  KILN_DEVICE bool has_failed() const { return system::peek(&head_.failure).fault != Fault::kNone; }

  template <class Condition>
  KILN_DEVICE bool spin(int peer, Condition has_come) const {
    constexpr int kQuickLooks = 64;  // between readings of the clock, which are slow
    for (u64 start = 0;;) {
      const bool failed = has_failed();
      if (has_come() || failed) return !failed;
#pragma unroll 1
      for (int look = 0; look < kQuickLooks; ++look) {
        system::pause();
        if (has_come()) return true;
      }
      const u64 now = system::ticks();
      if (start == 0) start = now;
      if (now - start > head_.patience) return fail(Fault::kTimedOut, peer), false;
    }
  }

  // A peer that is further on has compared the calls itself.
  KILN_DEVICE bool await(int peer, const Arrival* arrival, Arrival wanted) const {
    Arrival seen;
    if (!spin(peer, [&] { return seen = system::acquire(arrival), has_reached(seen.count, wanted.count); }))
      return false;
    if (seen.count == wanted.count && seen.call != wanted.call) return fail(Fault::kOtherCall, peer), false;
    return true;
  }
};

}  // namespace kiln
