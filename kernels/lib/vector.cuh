// Sixteen bytes of floats, moved by one instruction.
#pragma once

namespace kiln {

// Held as words, so that narrow elements stay packed in registers until they are used.
template <class Element>
struct alignas(16) Vector {
  static_assert(sizeof(Element) == 2 || sizeof(Element) == 4, "a Vector holds 16-bit or 32-bit floats");
  static constexpr int kSize = 16 / sizeof(Element);

  u32 words[4];

  static KILN_DEVICE bool can_load(const Element* address) {
    return reinterpret_cast<u64>(address) % 16 == 0;
  }

  // From aligned global memory that the kernel does not write.
  static KILN_DEVICE Vector load(const Element* address) {
    Vector vector;
#if KILN_CUDA
    asm("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
        : "=r"(vector.words[0]), "=r"(vector.words[1]), "=r"(vector.words[2]), "=r"(vector.words[3])
        : "l"(address));
#else
    vector = *reinterpret_cast<const Vector*>(address);
#endif
    return vector;
  }

  // From any address; elements from `count` on are not read, and become `fill`.
  static KILN_DEVICE Vector load_first(const Element* address, int count, Element fill) {
    Element elements[kSize];
#pragma unroll
    for (int i = 0; i < kSize; ++i) elements[i] = i < count ? address[i] : fill;
    return bit_cast<Vector>(elements);
  }

  KILN_DEVICE float operator[](int i) const {
    if constexpr (sizeof(Element) == 4) {
      return bit_cast<Element>(words[i]);
    } else {
      return bit_cast<Element>(static_cast<u16>(words[i / 2] >> (i % 2 * 16)));
    }
  }
};

}  // namespace kiln
