// CUDA's short vector types.
#pragma once

#define KILN_VECTORS(name, Element)                                      \
  struct alignas(8) name##2 { Element x, y; };                           \
  struct alignas(16) name##4 { Element x, y, z, w; };                    \
  inline name##2 make_##name##2(Element x, Element y) { return {x, y}; } \
  inline name##4 make_##name##4(Element x, Element y, Element z, Element w) { return {x, y, z, w}; }
KILN_VECTORS(float, float)
KILN_VECTORS(int, int)
KILN_VECTORS(uint, unsigned)
#undef KILN_VECTORS

template <class Value>
inline Value __ldg(const Value* address) {
  return *address;
}
