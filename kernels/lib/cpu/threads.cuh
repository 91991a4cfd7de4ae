// Thread indices, barriers and wave exchanges on the CPU: the fiber's half of the protocol in abi.h.
#pragma once

#include "kiln/cpu/abi.h"
#include "kiln/dialect/lane_mask.cuh"

// The linker points every `extern __shared__` array here.
extern "C" {
alignas(1024) thread_local unsigned char kiln_dynamic_shared[kiln::cpu::kMaxDynamicShared];
}

namespace kiln::cpu {

static thread_local Thread* self;

inline Thread& wait(State state, int line) {
  Thread& thread = *self;
  thread.state = state;
  thread.line = line;
  thread.scheduler = thread.block->jump(thread.scheduler, nullptr).context;
  self = &thread;
  return thread;
}

// The reason follows "thread (1, 0, 0)" in the launch's error.
inline void require(bool holds, const char* reason) {
  if (holds) return;
  self->reason = reason;
  wait(State::kTrapped, 0);
}

// The same place in the shared memory of another block of the cluster.
template <class Value>
inline Value* in_block(unsigned rank, Value* own) {
  const Cluster& cluster = *self->block->cluster;
  require(rank < cluster.size && cluster.anchors[rank] != nullptr,
          "reached into a block that is not in its cluster, has not started, or has ended");
  return reinterpret_cast<Value*>(cluster.anchors[rank] +
                                  (reinterpret_cast<size_t>(own) - reinterpret_cast<size_t>(&self)));
}

constexpr int kLocals = 3;
constexpr int kLocalBytes = 16384;

// One of a fiber's own variables, which is made when it is first used.
template <class Value, int INDEX>
inline Value& local() {
  static_assert(INDEX < kLocals && sizeof(Value) <= kLocalBytes);
  Value& value = *reinterpret_cast<Value*>(self->locals + INDEX * kLocalBytes);
  if ((self->locals_made >> INDEX & 1) == 0) value.clear();
  self->locals_made |= 1 << INDEX;
  return value;
}

inline unsigned barrier(bool vote, int line) {
  self->offer = vote;
  return wait(State::kAtBarrier, line).block->barrier_votes;
}

inline const Thread& exchange(dialect::LaneMask mask, unsigned long long offer) {
  self->lanes = mask.lanes;
  self->offer = offer;
  return wait(State::kAtExchange, 0);
}

// Gives every lane all the lanes' values, which is what emulating a matrix instruction takes.
template <class Value>
inline void gather_wave(Value mine, Value (&all)[KILN_WAVE_SIZE]) {
  unsigned long long offer = 0;
  memcpy(&offer, &mine, sizeof(Value));
  const Thread& thread = exchange(~0u, offer);
  for (int lane = 0; lane < KILN_WAVE_SIZE; ++lane) memcpy(&all[lane], &thread.offers[lane], sizeof(Value));
}

template <class Index, Index... Indices>
struct Unpack {
  template <class... Parameters>
  static void call(void (*entry)(Parameters...), void* const* arguments) {
    entry(*static_cast<const Parameters*>(arguments[Indices])...);
  }
};

#if KILN_SM
// For the numbered barriers of kiln/nvidia/shared.cuh.
static thread_local unsigned long long arrivals_at_barrier[16];
#endif

// The body of every fiber. It never returns: the scheduler does not resume an exited thread.
template <class... Parameters>
inline void run_thread(Transfer start, void (*entry)(Parameters...)) {
  self = static_cast<Thread*>(start.data);
  self->scheduler = start.context;
#if KILN_SM
  alignas(16) char locals[kLocals * kLocalBytes];
  self->locals = locals;
  // A block's first thread starts first.
  if (self->index.x + self->index.y + self->index.z == 0)
    memset(arrivals_at_barrier, 0, sizeof(arrivals_at_barrier));
  self->block->cluster->anchors[self->block->rank] = reinterpret_cast<char*>(&self);
#endif
  __make_integer_seq<Unpack, int, sizeof...(Parameters)>::call(entry, self->block->arguments);
  wait(State::kExited, 0);
}

}  // namespace kiln::cpu

namespace kiln::dialect {

inline int wave_lane() { return static_cast<int>(cpu::self->lane); }

template <class Value>
inline Value wave_read(LaneMask mask, Value value, int lane) {
  unsigned long long offer = 0;
  memcpy(&offer, &value, sizeof(Value));
  memcpy(&value, &cpu::exchange(mask, offer).offers[lane], sizeof(Value));
  return value;
}

inline unsigned long long wave_ballot(LaneMask mask, bool vote) {
  const cpu::Thread& thread = cpu::exchange(mask, vote);
  unsigned long long votes = 0;
  for (int lane = 0; lane < KILN_WAVE_SIZE; ++lane) votes |= (thread.offers[lane] & 1) << lane;
  return votes & thread.lanes;
}

}  // namespace kiln::dialect

// Clang calls this in place of an integer division by zero.
extern "C" void __ubsan_handle_divrem_overflow_minimal_abort() {
  kiln::cpu::wait(kiln::cpu::State::kDividedByZero, 0);
}

#define KILN_CPU_EXPORT(symbol, ...)                                                                      \
  extern "C" __attribute__((visibility("default"))) void kiln_fiber_##symbol(kiln::cpu::Transfer start) { \
    kiln::cpu::run_thread(start, &::__VA_ARGS__);                                                         \
  }

#ifdef KILN_CHECKS_BOUNDS
// The compile worker puts a call of this before each access to memory. `place` is the file and the line.
extern "C" __attribute__((used)) void kiln_check_access(const void* address, size_t bytes, int writes,
                                                        const char* place) {
  const kiln::cpu::Thread& thread = *kiln::cpu::self;
  if (thread.block->check == nullptr) return;
  const char* reason = thread.block->check(thread, {address, bytes, writes != 0, place});
  kiln::cpu::require(reason == nullptr, reason);
}
#endif

#define threadIdx (::kiln::cpu::self->index)
#define blockIdx (::kiln::cpu::self->block->index)
#define blockDim (::kiln::cpu::self->block->size)
#define gridDim (::kiln::cpu::self->block->grid)
using dim3 = kiln::cpu::Dim3;

inline void __syncthreads(int line = __builtin_LINE()) { kiln::cpu::barrier(false, line); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
  return kiln::cpu::barrier(vote != 0, line);
}
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
  return kiln::cpu::barrier(vote != 0, line) != 0;
}
inline int __syncthreads_and(int vote, int line = __builtin_LINE()) {
  return kiln::cpu::barrier(vote == 0, line) == 0;
}
inline void __syncwarp(kiln::dialect::LaneMask mask = ~0u) { kiln::cpu::exchange(mask, 0); }
inline void __nanosleep(unsigned) { kiln::cpu::wait(kiln::cpu::State::kRunnable, 0); }
inline void __trap(int line = __builtin_LINE()) { kiln::cpu::wait(kiln::cpu::State::kTrapped, line); }
inline long long clock64() { return __builtin_readcyclecounter(); }
