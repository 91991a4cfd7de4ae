// What a CPU kernel and the host's scheduler share. Both compile this file.
// A thread is a fiber: it runs until it must wait, says what for, and jumps back to the scheduler.
#pragma once

namespace kiln::cpu {

constexpr int kMaxWaveSize = 64;
constexpr unsigned kMaxDynamicShared = 227 * 1024;

struct Dim3 {
  unsigned x, y, z;
};

// What a context switch hands over: the context that was left, and a pointer.
struct Transfer {
  void* context;
  void* data;
};

constexpr int kMaxClusterSize = 16;

// Each block of a cluster runs on a host thread of its own, since its shared memory is that thread's local
// storage. They take turns, so nothing here needs to be atomic.
struct Cluster {
  unsigned size;
  Dim3 index;
  char* anchors[kMaxClusterSize];  // the address of one and the same variable in each block; null unless it
                                   // is running
};

struct Access {
  const void* address;
  unsigned long long bytes;
  bool writes;
  const char* place;
};

struct Thread;

struct Block {
  Dim3 index;
  Dim3 size;
  Dim3 grid;
  void* const* arguments;
  Transfer (*jump)(void* context, void* data);
  unsigned barrier_votes;  // how many threads brought a non-zero offer to the last barrier
  Cluster* cluster;
  unsigned rank;  // in the cluster
  // With KILN_DEBUG=bounds, it says what is wrong with an access, or gives null.
  const char* (*check)(const Thread& thread, const Access& access);
  void* bounds;
};

enum class State : unsigned char {
  kRunnable,
  kAtBarrier,
  kAtExchange,
  kAtClusterBarrier,
  kExited,
  kTrapped,
  kDividedByZero
};

struct Thread {
  Dim3 index;
  unsigned lane;
  const Block* block;
  void* scheduler;
  const char* stack;  // its lowest address

  State state;
  int line;                          // of the barrier or trap
  unsigned long long lanes;          // who must join the exchange; afterwards, who did
  unsigned long long offer;          // this thread's value for the exchange
  const unsigned long long* offers;  // afterwards, the whole wave's
  const char* reason;                // for a trap, if there is one
  unsigned cluster_arrivals;
  char* locals;          // on the fiber's stack, for the model of NVIDIA's instructions
  unsigned locals_made;  // a bit for each
};

}  // namespace kiln::cpu
