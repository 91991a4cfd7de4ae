// kiln/nvidia/mma.cuh for the CPU, with 16-bit elements.
#pragma once

#include "shared.cuh"

namespace kiln::mma {

template <class Element>
[[gnu::noinline]] void multiply_add(const Matrices& a, const Matrices& b, int half, float* sums) {
  float rows[2][16];
  emulated::gather_rows<Element>(a, rows);
  struct Four {
    Element elements[4];
  } of_lanes[32];
  cpu::gather_wave(bit_cast<Four>(u64{b.words[half + 2]} << 32 | b.words[half]), of_lanes);
  for (int i = 0; i < 4; ++i) {
    const int column = threadIdx.x % 4 * 2 + i % 2;
    for (int k = 0; k < 16; ++k)
      sums[i] += rows[i / 2][k] * of_lanes[column * 4 + k % 8 / 2].elements[k / 8 * 2 + k % 2];
  }
}

}  // namespace kiln::mma
