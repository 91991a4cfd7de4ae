// mma.sync on the CPU.
#pragma once

namespace kiln::mma {

template <class Element, class Sum>
[[gnu::noinline]] void multiply_add(const Matrices& a, const Matrices& b, int half, Sum* sums) {
  constexpr int kDepth = kStepBytes / sizeof(Element);
  const int lane = dialect::wave_lane();
  Sum rows[2][kDepth], columns[2][kDepth];
  for (int i = 0; i < 2; ++i) cpu::EightRows(a, i)[lane / 4].widen<Element>(rows[i]);
  const cpu::EightRows of_b(b, half);
  for (int i = 0; i < 2; ++i) of_b[lane % 4 * 2 + i].widen<Element>(columns[i]);
  for (int k = 0; k < kDepth; ++k) {
    for (int i = 0; i < 4; ++i) sums[i] += rows[i / 2][k] * columns[i % 2][k];
  }
}

}  // namespace kiln::mma
