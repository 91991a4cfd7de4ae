// Words that other GPUs and processes see, and a clock to give up by. Only loads and stores, since a link
// such as PCIe may carry no atomic update.
#pragma once

#if KILN_HIP
// From OCKL, which hipRTC links in.
extern "C" unsigned long long __ockl_steadyctr_u64();
#elif KILN_CPU
extern "C" int clock_gettime(int, void*);
extern "C" int sched_yield();
#endif

namespace kiln::system {

template <class Value>
KILN_DEVICE auto* as_word(Value* address) {
  static_assert(sizeof(Value) == alignof(Value) && sizeof(Value) >= 4 && sizeof(Value) <= 8);
  if constexpr (sizeof(Value) == 4)
    return (u32*)address;
  else
    return (u64*)address;
}

#if KILN_CUDA
KILN_DEVICE void store_word(u32* to, u32 word) {
  asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
}
KILN_DEVICE void store_word(u64* to, u64 word) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(to), "l"(word) : "memory");
}
KILN_DEVICE void load_word(const u32* from, u32& word) {
  asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
}
KILN_DEVICE void load_word(const u64* from, u64& word) {
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
}
KILN_DEVICE void peek_word(const u32* from, u32& word) {
  asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
}
#else
// Clang's plain atomics have the system's scope.
template <class Word>
KILN_DEVICE void store_word(Word* to, Word word) {
  __atomic_store_n(to, word, __ATOMIC_RELEASE);
}
template <class Word>
KILN_DEVICE void load_word(const Word* from, Word& word) {
  word = __atomic_load_n(from, __ATOMIC_ACQUIRE);
}
KILN_DEVICE void peek_word(const u32* from, u32& word) { word = __atomic_load_n(from, __ATOMIC_RELAXED); }
#endif

// Before one thread releases what its whole block has done. On gfx9 a barrier leaves other waves' stores in
// flight, and they may be crossing a link.
KILN_DEVICE void finish_block() {
#if defined(__GFX9__)
  __builtin_amdgcn_s_waitcnt(0);
#endif
  __syncthreads();
}

// Whoever acquires the value also sees what this thread had written or seen before.
template <class Value>
KILN_DEVICE void release(Value* to, Value value) {
  store_word(as_word(to), bit_cast<decltype(+*as_word(to))>(value));
}

template <class Value>
KILN_DEVICE Value acquire(const Value* from) {
  auto word = decltype(+*as_word(from)){};
  load_word(as_word(from), word);
  return bit_cast<Value>(word);
}

// The latest value, with no order among other reads.
template <class Value>
KILN_DEVICE Value peek(const Value* from) {
  u32 word = 0;
  peek_word(as_word(from), word);
  return bit_cast<Value>(word);
}

// At a constant rate, which the host knows.
KILN_DEVICE u64 ticks() {
#if KILN_CUDA
  u64 nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
#elif KILN_HIP
  return __ockl_steadyctr_u64();
#else
  constexpr int kMonotonic = 1;
  u64 seconds_and_nanoseconds[2];
  clock_gettime(kMonotonic, seconds_and_nanoseconds);
  return seconds_and_nanoseconds[0] * 1000000000 + seconds_and_nanoseconds[1];
#endif
}

// Between two looks at a word. On the CPU, its writer may be waiting for this core.
KILN_DEVICE void pause() {
#if KILN_CPU
  sched_yield();
#endif
#if !KILN_CUDA
  __nanosleep(0);
#endif
}

}  // namespace kiln::system
