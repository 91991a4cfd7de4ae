// Neighbouring elements that one instruction moves, or a few: sixteen bytes of them, unless COUNT is given.
#pragma once

namespace kiln {

// Brings a line of global memory into L2, where the target can.
KILN_DEVICE void prefetch([[maybe_unused]] const void* address) {
#if KILN_CUDA
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// The same address, which the compiler then adds offsets to, and does not work out again for each.
template <class Element>
KILN_DEVICE Element* opaque(Element* address) {
#if KILN_CUDA
  asm("" : "+l"(address));
#endif
  return address;
}

// Held as words, so that narrow elements stay packed in registers until they are used.
template <class Element, int COUNT = 16 / sizeof(Element)>
struct alignas(COUNT * sizeof(Element) < 16 ? COUNT * sizeof(Element) : 16) Vector {
  static_assert(sizeof(Element) <= 4 && COUNT * sizeof(Element) % 4 == 0, "a Vector is made of whole words");
  static constexpr int kSize = COUNT;
  static constexpr int kInAWord = 4 / sizeof(Element);
  static constexpr int kWords = COUNT / kInAWord;

  u32 words[kWords];

  static KILN_DEVICE bool can_load(const Element* address) {
    return reinterpret_cast<u64>(address) % alignof(Vector) == 0;
  }

  // From aligned global memory.
  static KILN_DEVICE Vector load(const Element* address) {
#if KILN_CUDA
    // Volatile, so that it stays behind await_previous_kernel().
    if constexpr (kWords % 4 == 0) {
      Vector vector;
#pragma unroll
      for (int i = 0; i < kWords; i += 4) {
        u32* four = vector.words + i;
        asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3])
                     : "l"(address + i * kInAWord));
      }
      return vector;
    }
#endif
    return *reinterpret_cast<const Vector*>(address);
  }

  // From any address; elements from `count` on are not read, and become `fill`.
  static KILN_DEVICE Vector load_first(const Element* address, int count, Element fill) {
    Element elements[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; ++i) elements[i] = i < count ? address[i] : fill;
    return bit_cast<Vector>(elements);
  }

  // From place `start` of a row, at any alignment. Places outside [0, size) are not read, and become `fill`.
  static KILN_DEVICE Vector load_within(const Element* row, int start, int size, Element fill) {
    if (is_whole(row, start, size)) return load(row + start);
    Element elements[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; ++i) elements[i] = is_within(start + i, size) ? row[start + i] : fill;
    return bit_cast<Vector>(elements);
  }

  KILN_DEVICE void store_within(Element* row, int start, int size) const {
    if (is_whole(row, start, size)) {
      *reinterpret_cast<Vector*>(row + start) = *this;
      return;
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      if (is_within(start + i, size)) row[start + i] = at(i);
    }
  }

  // Element i is the float `value(i)`, rounded.
  template <class Value>
  static KILN_DEVICE Vector of(Value value) {
    Vector vector = {};
#pragma unroll
    for (int i = 0; i < COUNT; i += kInAWord) {
      u32& word = vector.words[i / kInAWord];
      if constexpr (kInAWord == 1)
        word = bit_cast<u32>(Element(value(i)));
      else if constexpr (kInAWord == 2)
        word = pack_pair<Element>(value(i), value(i + 1));
      else
        word = encode_pair(value(i), value(i + 1)) | encode_pair(value(i + 2), value(i + 3)) << 16;
    }
    return vector;
  }

  KILN_DEVICE Element at(int i) const {
    if constexpr (kInAWord == 1)
      return bit_cast<Element>(words[i]);
    else if constexpr (kInAWord == 2)
      return bit_cast<Element>(static_cast<u16>(words[i / 2] >> (i % 2 * 16)));
    else
      return bit_cast<Element>(static_cast<u8>(words[i / 4] >> (i % 4 * 8)));
  }

  KILN_DEVICE float operator[](int i) const { return at(i); }

 private:
  // An i8 saturates at 127 on both sides, and a NaN becomes 0.
  static KILN_DEVICE u32 encode_pair(float first, float second) {
    if constexpr (kIsSame<Element, i8>) {
      // The addition leaves the nearest integer in the last bits, and is faster than a conversion.
      const auto byte = [](float x) {
        return bit_cast<u32>(fminf(fmaxf(x != x ? 0.0f : x, -127.0f), 127.0f) + 0x1.8p23f) & 0xff;
      };
      return byte(first) | byte(second) << 8;
    } else {
      return Element::encode_pair(first, second);
    }
  }

  static KILN_DEVICE bool is_within(int place, int size) {
    return static_cast<u32>(place) < static_cast<u32>(size);
  }

  static KILN_DEVICE bool is_whole(const Element* row, int start, int size) {
    return start >= 0 && start + COUNT <= size && can_load(row + start);
  }
};

}  // namespace kiln
