// The part of <algorithm> and <utility> that kernels use.
#pragma once

#include "kiln/std/type_traits.cuh"

namespace kiln::standard {

template <class Value>
__device__ constexpr const Value& min(const Value& a, const Value& b) {
  return b < a ? b : a;
}

template <class Value>
__device__ constexpr const Value& max(const Value& a, const Value& b) {
  return a < b ? b : a;
}

template <class Value>
__device__ constexpr const Value& clamp(const Value& value, const Value& least, const Value& most) {
  return value < least ? least : most < value ? most : value;
}

template <class Value>
__device__ constexpr remove_reference_t<Value>&& move(Value&& value) {
  return static_cast<remove_reference_t<Value>&&>(value);
}

template <class Value>
__device__ constexpr Value&& forward(remove_reference_t<Value>& value) {
  return static_cast<Value&&>(value);
}

template <class Value>
__device__ constexpr void swap(Value& a, Value& b) {
  const Value kept = a;
  a = b;
  b = kept;
}

}  // namespace kiln::standard
