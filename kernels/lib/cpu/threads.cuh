// Thread indices, barriers and wave exchanges on the CPU: the fiber's half of the protocol in abi.h.
#pragma once

#include "kiln/cpu/abi.h"

// The linker points every `extern __shared__` array here.
extern "C" {
alignas(128) thread_local unsigned char kiln_dynamic_shared[kiln::cpu::kMaxDynamicShared];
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

inline unsigned barrier(bool vote, int line) {
  self->offer = vote;
  return wait(State::kAtBarrier, line).block->barrier_votes;
}

// CUDA's masks have 32 bits; in a wave of 64 they apply to both halves.
inline const Thread& exchange(unsigned mask, unsigned long long offer) {
  self->lanes = mask * 0x100000001ull;
  self->offer = offer;
  return wait(State::kAtExchange, 0);
}

// `pick` maps a lane's place in its group of `width` to the place it reads; outside the group it reads
// itself.
template <class Value, class Pick>
inline Value shuffle(unsigned mask, Value value, int width, Pick pick) {
  static_assert(sizeof(Value) <= 8, "a shuffle moves at most 64 bits");
  unsigned long long offer = 0;
  memcpy(&offer, &value, sizeof(Value));
  const Thread& thread = exchange(mask, offer);
  const int place = static_cast<int>(thread.lane) & (width - 1);
  const int source = pick(place);
  if (source >= 0 && source < width)
    memcpy(&value, &thread.offers[thread.lane - place + source], sizeof(Value));
  return value;
}

template <class Index, Index... Indices>
struct Unpack {
  template <class... Parameters>
  static void call(void (*entry)(Parameters...), void* const* arguments) {
    entry(*static_cast<const Parameters*>(arguments[Indices])...);
  }
};

// The body of every fiber. It never returns: the scheduler does not resume an exited thread.
template <class... Parameters>
inline void run_thread(Transfer start, void (*entry)(Parameters...)) {
  self = static_cast<Thread*>(start.data);
  self->scheduler = start.context;
  __make_integer_seq<Unpack, int, sizeof...(Parameters)>::call(entry, self->block->arguments);
  wait(State::kExited, 0);
}

}  // namespace kiln::cpu

// Clang calls this in place of an integer division by zero.
extern "C" void __ubsan_handle_divrem_overflow_minimal_abort() {
  kiln::cpu::wait(kiln::cpu::State::kDividedByZero, 0);
}

// The first line refuses an entry that is not extern "C", as a GPU would.
#define KILN_CPU_EXPORT(entry)                                                                           \
  extern "C" decltype(::entry) entry;                                                                    \
  extern "C" __attribute__((visibility("default"))) void kiln_fiber_##entry(kiln::cpu::Transfer start) { \
    kiln::cpu::run_thread(start, &::entry);                                                              \
  }

#define threadIdx (::kiln::cpu::self->index)
#define blockIdx (::kiln::cpu::self->block->index)
#define blockDim (::kiln::cpu::self->block->size)
#define gridDim (::kiln::cpu::self->block->grid)
using dim3 = kiln::cpu::Dim3;
constexpr int warpSize = KILN_WAVE_SIZE;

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
inline void __syncwarp(unsigned mask = ~0u) { kiln::cpu::exchange(mask, 0); }
inline void __trap(int line = __builtin_LINE()) { kiln::cpu::wait(kiln::cpu::State::kTrapped, line); }

template <class Value>
inline Value __shfl_sync(unsigned mask, Value value, int lane, int width = warpSize) {
  return kiln::cpu::shuffle(mask, value, width, [&](int) { return lane & (width - 1); });
}
template <class Value>
inline Value __shfl_xor_sync(unsigned mask, Value value, int flip, int width = warpSize) {
  return kiln::cpu::shuffle(mask, value, width, [&](int place) { return place ^ flip; });
}
template <class Value>
inline Value __shfl_up_sync(unsigned mask, Value value, int distance, int width = warpSize) {
  return kiln::cpu::shuffle(mask, value, width, [&](int place) { return place - distance; });
}
template <class Value>
inline Value __shfl_down_sync(unsigned mask, Value value, int distance, int width = warpSize) {
  return kiln::cpu::shuffle(mask, value, width, [&](int place) { return place + distance; });
}

inline unsigned long long __ballot_sync(unsigned mask, int vote) {
  const kiln::cpu::Thread& thread = kiln::cpu::exchange(mask, vote != 0);
  unsigned long long votes = 0;
  for (int lane = 0; lane < warpSize; ++lane) votes |= (thread.offers[lane] & 1) << lane;
  return votes & thread.lanes;
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote == 0) == 0; }
