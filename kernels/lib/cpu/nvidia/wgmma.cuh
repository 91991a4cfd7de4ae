// WGMMA on the CPU. A product reads its operands in shared memory only when it is waited for.
#pragma once

namespace kiln::cpu {

// A matrix descriptor, taken apart as the manual says.
struct Described {
  u32 start() const { return (bits & 0x3fff) << 4; }
  u32 leading_offset() const { return (bits >> 16 & 0x3fff) << 4; }
  u32 stride_offset() const { return (bits >> 32 & 0x3fff) << 4; }
  u32 swizzle_bytes() const { return bits >> 62 == 0 ? 0 : 256 >> (bits >> 62); }

  // `outer` counts along M or N.
  OperandRow k_major(u32 outer) const {
    const u32 width = swizzle_bytes(), eight = start() + outer / 8 * stride_offset();
    OperandRow row;
    for (u32 half = 0; half < 2; ++half) {
      const u32 address = width == 0 ? eight + half * leading_offset() + outer % 8 * 16
                                     : swizzle(eight + outer % 8 * width + 16 * half, width);
      memcpy(&row.words[4 * half], shared_at(address), 16);
    }
    return row;
  }

  OperandRow mn_major(u32 outer) const {
    const u32 width = swizzle_bytes();
    const u32 first = start() + (width == 0 ? outer / 8 * stride_offset() + outer % 8 * 2
                                            : 2 * outer / width * leading_offset() + 2 * outer % width);
    const u32 next_row = width == 0 ? 16 : width,
              next_eight = width == 0 ? leading_offset() : stride_offset();
    u16 halves[16];
    for (u32 k = 0; k < 16; ++k)
      memcpy(&halves[k], shared_at(swizzle(first + k % 8 * next_row + k / 8 * next_eight, width)), 2);
    return bit_cast<OperandRow>(halves);
  }

  u64 bits;
};

struct WarpgroupProduct {
  void finish() { finisher(*this); }

  template <class Element, bool A_IS_SHARED, bool B_IS_MN_MAJOR>
  static void finish_as(WarpgroupProduct& product) {
    using Sum = SumOf<Element>;
    constexpr int kDepth = 32 / sizeof(Element);
    const u32 lane = dialect::wave_lane(), warp = threadIdx.x / 32 % 4;
    Sum rows[2][kDepth];
    for (int i = 0; i < 2; ++i)
      (A_IS_SHARED ? product.a.k_major(16 * warp + lane / 4 + 8 * i) : product.rows[i])
          .widen<Element>(rows[i]);
    for (int j = 0; j < product.width / 4; ++j) {
      const u32 outer = j / 2 * 8 + lane % 4 * 2 + j % 2;
      Sum column[kDepth], dots[2] = {};
      (B_IS_MN_MAJOR ? product.b.mn_major(outer) : product.b.k_major(outer)).widen<Element>(column);
      for (int k = 0; k < kDepth; ++k) dots[0] += rows[0][k] * column[k], dots[1] += rows[1][k] * column[k];
      for (int i = 0; i < 2; ++i) {
        Sum& sum = static_cast<Sum*>(product.sums)[j / 2 * 4 + 2 * i + j % 2];
        sum = product.adds ? sum + dots[i] : dots[i];
      }
    }
  }

  void (*finisher)(WarpgroupProduct&);
  Described a, b;
  void* sums;
  int width;
  bool adds;
  OperandRow rows[2];  // of an A in registers
};
using WarpgroupProducts = Groups<WarpgroupProduct, 1>;

template <class Element, bool B_IS_MN_MAJOR>
[[gnu::noinline]] void start_product(u64 a, u64 b, void* sums, int width, bool adds) {
  WarpgroupProducts::own().add(
      {WarpgroupProduct::finish_as<Element, true, B_IS_MN_MAJOR>, {a}, {b}, sums, width, adds, {}});
}

}  // namespace kiln::cpu

namespace kiln::wgmma {

inline void fence() { __syncwarp(); }
inline void commit() { cpu::WarpgroupProducts::own().commit(); }

template <int LEFT>
[[gnu::noinline]] void await() {
  cpu::WarpgroupProducts::own().finish_all_but(LEFT);
  __syncwarp();
}

template <class Sum, int COUNT>
inline void fence_operands(Sum (&)[COUNT]) {}

template <class Element, int WIDTH, class Sum, int ROW_BYTES>
inline void multiply(Descriptor<ROW_BYTES> a, Descriptor<ROW_BYTES> b, Sum* sums, bool adds) {
  cpu::start_product<Element, false>(a.bits(), b.bits(), sums, WIDTH, adds);
}

template <class Element, int WIDTH, class A, class B>
inline void multiply_add(A a, B b, float* sums) {
  cpu::start_product<Element, true>(a.bits(), b.bits(), sums, WIDTH, true);
}

template <class Element, int WIDTH, bool K_MAJOR = false, int ROW_BYTES>
[[gnu::noinline]] void multiply_add(const Matrices& a, Descriptor<ROW_BYTES> b, float* sums) {
  const int row = dialect::wave_lane() / 4;
  const cpu::OperandRow upper = cpu::EightRows(a, 0)[row], lower = cpu::EightRows(a, 1)[row];
  cpu::WarpgroupProducts::own().add({cpu::WarpgroupProduct::finish_as<Element, false, !K_MAJOR>,
                                     {},
                                     {b.bits()},
                                     sums,
                                     WIDTH,
                                     true,
                                     {upper, lower}});
}

template <int REGISTERS>
inline void shrink_registers() {
  static_assert(REGISTERS % 8 == 0 && REGISTERS >= 24 && REGISTERS <= 256,
                "setmaxnreg takes a multiple of 8 from 24 to 256");
}

template <int REGISTERS>
inline void grow_registers() {
  shrink_registers<REGISTERS>();
}

}  // namespace kiln::wgmma
