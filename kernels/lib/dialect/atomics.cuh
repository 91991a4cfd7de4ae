// CUDA's atomics and fences: relaxed, and seen by the whole device.
#pragma once

namespace kiln::dialect {

constexpr int kAgentScope = 4;  // __HIP_MEMORY_SCOPE_AGENT

template <class Value>
struct Same {
  using Type = Value;
};

// The address alone decides the type, as it does among CUDA's overloads.
template <class Value>
using Operand = typename Same<Value>::Type;

}  // namespace kiln::dialect

// Clang has HIP's atomic builtins on every target. The CPU's scopes are all one.
#define KILN_ATOMIC(operation, ...) \
  __hip_atomic_##operation(__VA_ARGS__, __ATOMIC_RELAXED, kiln::dialect::kAgentScope)
#if KILN_HIP
#define KILN_FENCE(scope) __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, scope)
#else
#define KILN_FENCE(scope) __atomic_thread_fence(__ATOMIC_SEQ_CST)
#endif

#define KILN_ATOMIC_UPDATE(name, operation)                                \
  template <class Value>                                                   \
  inline Value name(Value* address, kiln::dialect::Operand<Value> value) { \
    return KILN_ATOMIC(operation, address, value);                         \
  }
KILN_ATOMIC_UPDATE(atomicAdd, fetch_add)
KILN_ATOMIC_UPDATE(atomicSub, fetch_sub)
KILN_ATOMIC_UPDATE(atomicMin, fetch_min)
KILN_ATOMIC_UPDATE(atomicMax, fetch_max)
KILN_ATOMIC_UPDATE(atomicAnd, fetch_and)
KILN_ATOMIC_UPDATE(atomicOr, fetch_or)
KILN_ATOMIC_UPDATE(atomicXor, fetch_xor)
KILN_ATOMIC_UPDATE(atomicExch, exchange)

template <class Value>
inline Value atomicCAS(Value* address, kiln::dialect::Operand<Value> expected,
                       kiln::dialect::Operand<Value> value) {
  KILN_ATOMIC(compare_exchange_strong, address, &expected, value, __ATOMIC_RELAXED);
  return expected;
}

namespace kiln::dialect {

template <class Next>
inline unsigned update(unsigned* address, Next next) {
  unsigned seen = KILN_ATOMIC(load, address);
  while (!KILN_ATOMIC(compare_exchange_strong, address, &seen, next(seen), __ATOMIC_RELAXED)) {
  }
  return seen;
}

}  // namespace kiln::dialect

// These count round from 0 to `last`.
template <class Value>
inline Value atomicInc(Value* address, unsigned last) {
  return kiln::dialect::update(address, [=](Value old) { return old >= last ? 0 : old + 1; });
}
template <class Value>
inline Value atomicDec(Value* address, unsigned last) {
  return kiln::dialect::update(address, [=](Value old) { return old == 0 || old > last ? last : old - 1; });
}

inline void __threadfence_block() { KILN_FENCE("workgroup"); }
inline void __threadfence() { KILN_FENCE("agent"); }
inline void __threadfence_system() { KILN_FENCE(""); }

#undef KILN_ATOMIC
#undef KILN_ATOMIC_UPDATE
#undef KILN_FENCE
