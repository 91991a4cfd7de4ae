#pragma once

namespace kiln::dialect {

// The lanes that take part in a shuffle or vote. CUDA's masks have 32 bits; in a wave of 64 they apply to
// both halves.
struct LaneMask {
  template <class Integer>
  constexpr LaneMask(Integer mask)
      : lanes(sizeof(Integer) == 8 ? mask : static_cast<unsigned>(mask) * 0x100000001ull) {}

  unsigned long long lanes;
};

}  // namespace kiln::dialect
