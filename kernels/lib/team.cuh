// The blocks that share one piece of work: a cluster (sm_90 and later), or a block on its own.
// Members exchange results through each other's shared memory. The grid is one-dimensional.
#pragma once

#include "kiln/block.cuh"

namespace kiln {

constexpr int kMaxTeamSize = 8;

// An exchange has three calls, which every thread makes. announce() says that this block is ready to be
// written to, await_members() waits until all are, and sync() makes the stores in between visible.
template <bool CLUSTER>
struct Team;

template <>
struct Team<false> {
  static constexpr bool kIsCluster = false;

  static KILN_DEVICE u32 index() { return blockIdx.x; }
  static KILN_DEVICE int size() { return 1; }
  static KILN_DEVICE int rank() { return 0; }
  static KILN_DEVICE void announce() {}
  static KILN_DEVICE void await_members() {}
  static KILN_DEVICE void sync() { __syncthreads(); }
  static KILN_DEVICE void publish_own() { __syncthreads(); }
  static KILN_DEVICE void leave() {}

  // The same place in a member's shared memory.
  template <class Value>
  static KILN_DEVICE Value& in_member(int, Value& shared) {
    return shared;
  }
};

#if KILN_CUDA && __CUDA_ARCH__ >= 900
template <>
struct Team<true> {
  static constexpr bool kIsCluster = true;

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

  static KILN_DEVICE void announce() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
  static KILN_DEVICE void await_members() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
  static KILN_DEVICE void sync() {
    asm volatile("barrier.cluster.arrive.release;\n\tbarrier.cluster.wait.acquire;" ::: "memory");
  }

  // A cheaper sync(), where each member has written only its own shared memory.
  static KILN_DEVICE void publish_own() {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    __syncthreads();
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
    announce(), await_members();
#else
    sync();
#endif
  }

  // After the last read of a member's shared memory, which is gone once that member ends.
  static KILN_DEVICE void leave() {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("fence.acquire.sync_restrict::shared::cluster.cluster;" ::: "memory");
    announce(), await_members();
#else
    sync();
#endif
  }

  template <class Value>
  static KILN_DEVICE Value& in_member(int member, Value& shared) {
    Value* address;
    asm("mapa.u64 %0, %1, %2;" : "=l"(address) : "l"(&shared), "r"(member));
    return *address;
  }
};
#elif KILN_CPU && KILN_SM >= 90
template <>
struct Team<true> {
  static constexpr bool kIsCluster = true;

  static u32 index() { return cpu::self->block->cluster->index.x; }
  static int size() { return cpu::self->block->cluster->size; }
  static int rank() { return cpu::self->block->rank; }
  static void announce() { ++cpu::self->cluster_arrivals; }
  static void await_members() { cpu::wait(cpu::State::kAtClusterBarrier, 0); }
  static void sync() { announce(), await_members(); }
  static void publish_own() { __syncthreads(), sync(); }
  static void leave() { sync(); }

  template <class Value>
  static Value& in_member(int member, Value& shared) {
    return *cpu::in_block(member, &shared);
  }
};
#endif

// Folds the members' values in the order of their ranks, for every thread. A block's threads give one value.
// Members must have announced themselves since they last did this.
template <class Team, class Value, class Op>
KILN_DEVICE Value fold_members(const Value& of_block, Op op) {
  Team::await_members();
  if constexpr (!Team::kIsCluster) return of_block;
  __shared__ Value of_member[kMaxTeamSize];
  if (static_cast<int>(threadIdx.x) < Team::size())
    Team::in_member(threadIdx.x, of_member[Team::rank()]) = of_block;
  Team::sync();
  Value result = of_member[0];
#pragma unroll
  for (int member = 1; member < kMaxTeamSize; ++member) {
    if (member < Team::size()) result = op(result, of_member[member]);
  }
  return result;
}

// Over every thread of every member, for all of them.
template <class Team, int THREADS, class Value, class Op>
KILN_DEVICE Value team_reduce(Value value, Op op, Value identity) {
  Team::announce();
  return fold_members<Team>(block_reduce<THREADS>(value, op, identity), op);
}

}  // namespace kiln
