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

struct Block {
  Dim3 index;
  Dim3 size;
  Dim3 grid;
  void* const* arguments;
  Transfer (*jump)(void* context, void* data);
  unsigned barrier_votes;  // how many threads brought a non-zero offer to the last barrier
};

enum class State : unsigned char { kRunnable, kAtBarrier, kAtExchange, kExited, kTrapped, kDividedByZero };

struct Thread {
  Dim3 index;
  unsigned lane;
  const Block* block;
  void* scheduler;

  State state;
  int line;                          // of the barrier or trap
  unsigned long long lanes;          // who must join the exchange; afterwards, who did
  unsigned long long offer;          // this thread's value for the exchange
  const unsigned long long* offers;  // afterwards, the whole wave's
};

}  // namespace kiln::cpu
