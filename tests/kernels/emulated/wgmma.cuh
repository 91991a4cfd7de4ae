// kiln/nvidia/wgmma.cuh for the CPU, with 16-bit elements. Operands are read when a product is waited for.
#pragma once

#include "shared.cuh"

namespace kiln::emulated {

struct Operand {
  u32 start() const { return (bits & 0x3fff) << 4; }
  u32 leading_offset() const { return (bits >> 16 & 0x3fff) << 4; }
  u32 stride_offset() const { return (bits >> 32 & 0x3fff) << 4; }
  u32 swizzle_bytes() const { return 256 >> (bits >> 62); }

  // `outer` counts along M or N. These are the manual's K-major and MN-major layouts.
  template <class Element>
  float element(u32 outer, u32 k, bool is_transposed) const {
    if (bits >> 62 == 0) {
      const u32 core = start() + outer / 8 * stride_offset() + k / 8 * leading_offset();
      return reinterpret_cast<const Element*>(
          at(core))[is_transposed ? k % 8 * 8 + outer % 8 : outer % 8 * 8 + k % 8];
    }
    const u32 width = swizzle_bytes();
    const u32 offset = is_transposed ? 2 * outer % width + 2 * outer / width * leading_offset() +
                                           k % 8 * width + k / 8 * stride_offset()
                                     : outer % 8 * width + outer / 8 * stride_offset() + 2 * k;
    return *reinterpret_cast<const Element*>(at(swizzle(start() + offset, width)));
  }

  u64 bits;
};

struct Product {
  void operator()() { finish(*this); }

  template <class Element, bool A_IS_SHARED, bool B_IS_TRANSPOSED>
  static void finish_as(Product& product) {
    const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
    for (int i = 0; A_IS_SHARED && i < 32; ++i)
      product.rows[i / 16][i % 16] =
          product.a.element<Element>(16 * warp + lane / 4 + i / 16 * 8, i % 16, false);
    for (int i = 0; i < product.count; ++i) {
      float sum = product.adds ? product.sums[i] : 0;
      for (int k = 0; k < 16; ++k)
        sum += product.rows[i / 2 % 2][k] *
               product.b.element<Element>(i / 4 * 8 + lane % 4 * 2 + i % 2, k, B_IS_TRANSPOSED);
      product.sums[i] = sum;
    }
  }

  void (*finish)(Product&);
  Operand a, b;
  float* sums;
  int count;
  bool adds;
  float rows[2][16];
};
using Products = Groups<Product, 48>;

}  // namespace kiln::emulated

namespace kiln::wgmma {

inline void begin() { __syncwarp(); }
inline void commit() { emulated::Products::own().commit(); }

template <int LEFT>
[[gnu::noinline]] void await() {
  emulated::Products::own().finish_all_but(LEFT);
  __syncwarp();
}

template <class Sum, int COUNT>
inline void settle(Sum (&)[COUNT]) {}

template <class Element, int WIDTH, int ROW_BYTES>
[[gnu::noinline]] void multiply(Descriptor<ROW_BYTES> a, Descriptor<ROW_BYTES> b, float (&sums)[WIDTH / 2],
                                bool adds) {
  emulated::Products::own().add({emulated::Product::finish_as<Element, true, false>,
                                 {a.bits()},
                                 {b.bits()},
                                 sums,
                                 WIDTH / 2,
                                 adds,
                                 {}});
}

template <class Element, int WIDTH, class A, class B>
  requires(!kIsSame<A, Matrices>)
[[gnu::noinline]] void multiply_add(A a, B b, float (&sums)[WIDTH / 2]) {
  emulated::Products::own().add(
      {emulated::Product::finish_as<Element, true, true>, {a.bits()}, {b.bits()}, sums, WIDTH / 2, true, {}});
}

template <class Element, int WIDTH, int ROW_BYTES>
[[gnu::noinline]] void multiply_add(const Matrices& a, Descriptor<ROW_BYTES> b, float (&sums)[WIDTH / 2]) {
  emulated::Product product{
      emulated::Product::finish_as<Element, false, true>, {}, {b.bits()}, sums, WIDTH / 2, true, {}};
  emulated::gather_rows<Element>(a, product.rows);
  emulated::Products::own().add(product);
}

template <int REGISTERS>
inline void shrink_registers() {
  static_assert(REGISTERS % 8 == 0 && REGISTERS >= 24 && REGISTERS <= 256);
}

template <int REGISTERS>
inline void grow_registers() {
  shrink_registers<REGISTERS>();
}

}  // namespace kiln::wgmma
