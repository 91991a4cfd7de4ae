// CUDA's atomics and fences on the CPU, where blocks run on different host threads.
#pragma once

namespace kiln::cpu {

template <class Value>
struct Same {
  using Type = Value;
};

// The address alone decides the type, as it does among CUDA's overloads.
template <class Value>
using Operand = typename Same<Value>::Type;

}  // namespace kiln::cpu

#define KILN_CPU_ATOMIC(name, builtin)                                 \
  template <class Value>                                               \
  inline Value name(Value* address, kiln::cpu::Operand<Value> value) { \
    return builtin(address, value, __ATOMIC_RELAXED);                  \
  }
KILN_CPU_ATOMIC(atomicAdd, __atomic_fetch_add)
KILN_CPU_ATOMIC(atomicSub, __atomic_fetch_sub)
KILN_CPU_ATOMIC(atomicMin, __atomic_fetch_min)
KILN_CPU_ATOMIC(atomicMax, __atomic_fetch_max)
KILN_CPU_ATOMIC(atomicAnd, __atomic_fetch_and)
KILN_CPU_ATOMIC(atomicOr, __atomic_fetch_or)
KILN_CPU_ATOMIC(atomicXor, __atomic_fetch_xor)
#undef KILN_CPU_ATOMIC

template <class Value>
inline Value atomicExch(Value* address, kiln::cpu::Operand<Value> value) {
  Value old;
  __atomic_exchange(address, &value, &old, __ATOMIC_RELAXED);
  return old;
}

template <class Value>
inline Value atomicCAS(Value* address, kiln::cpu::Operand<Value> expected, kiln::cpu::Operand<Value> value) {
  __atomic_compare_exchange(address, &expected, &value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }
