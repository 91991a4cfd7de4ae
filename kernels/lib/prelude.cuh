// What every kernel sees without including anything: element types, PerRow and the wave width.
#pragma once

#define KILN_DEVICE __device__ __forceinline__

// For a long lambda, which AMD's compiler would otherwise call, with all that it captures on the stack.
#define KILN_INLINED __attribute__((always_inline))

// For a large piece with many callers: a first call's wait grows with the kernel's size. On AMD a call saves
// registers in scratch memory, which costs more.
#if KILN_HIP
#define KILN_OUTLINED KILN_DEVICE
#else
#define KILN_OUTLINED __device__ __attribute__((noinline))
#endif

namespace kiln {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

constexpr int kWaveSize = KILN_WAVE_SIZE;

template <class A, class B>
constexpr bool kIsSame = false;
template <class Same>
constexpr bool kIsSame<Same, Same> = true;

// What products of that type are summed in: int for i8, and float for the floats.
template <class Element>
using SumOf = decltype(+Element{});

template <class To, class From>
KILN_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

KILN_DEVICE i32 saturate_to_i32(i64 value) {
  return static_cast<i32>(value == static_cast<i32>(value) ? value : value >> 63 ^ 0x7fffffff);
}

// An argument that the caller gave as a host scalar, as one value in device memory, or as one value a row.
template <class Value>
struct PerRow {
  const Value* data;  // null for a host scalar
  i64 stride;
  Value scalar;
  alignas(8) bool shared;  // whether one value stands for all rows
  bool has_other_width;    // the tensor is an i64 for an i32 value, or an i32 for a 64-bit one

  KILN_DEVICE Value operator[](i64 row) const {
    if (data == nullptr) return scalar;
    if constexpr (kIsSame<Value, i32>) {
      if (has_other_width) return saturate_to_i32(reinterpret_cast<const i64*>(data)[row * stride]);
    } else if constexpr (kIsSame<Value, i64> || kIsSame<Value, u64>) {
      if (has_other_width) return reinterpret_cast<const i32*>(data)[row * stride];
    }
    return data[row * stride];
  }
};

}  // namespace kiln

#include "kiln/floats.cuh"
#include "kiln/signature.cuh"
