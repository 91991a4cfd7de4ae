// A Wave's product on CDNA, by MFMAs of 16 x 16. Each gets its operands swapped, so that a lane's sums are
// neighbours in a row, and can be the left operand of another product as they are.
#pragma once

#include "kiln/mfma.cuh"

namespace kiln {

template <class Element>
struct Mma<Element, Wave> : MmaBase<Element, Wave> {
  template <class Sums, class A, class B>
  static KILN_DEVICE void multiply_add(Sums& sums, const A& a, const B& b) {
    Mma::template check<Sums, A, B>();
#pragma unroll
    for (int k = 0; k < A::kDepth; k += Instruction::kDepth) {
      Values rows[Sums::kSlots];
#pragma unroll
      for (int slot = 0; slot < Sums::kSlots; ++slot) rows[slot] = load(a, 16 * slot, k);
#pragma unroll
      for (int column = 0; column < Sums::kColumns; column += 16) {
        const Values columns = load(b, column, k);
#pragma unroll
        for (int slot = 0; slot < Sums::kSlots; ++slot) {
          auto* run = sums.values + slot / 2 * Sums::kInASlab + column / 2 + slot % 2 * 2;
          const auto four = Instruction::multiply_add(columns, rows[slot], {run[0], run[1], run[4], run[5]});
          run[0] = four[0], run[1] = four[1], run[4] = four[2], run[5] = four[3];
        }
      }
    }
  }

 private:
  using Instruction = Mfma<Element, 16>;
  using Values = typename Instruction::Operand;

  template <class Tile, bool K_MAJOR, int DEPTH>
  static KILN_DEVICE Values load(const Operand<Tile, K_MAJOR, DEPTH>& from, int vector, int k) {
    vector += Instruction::row(), k += Instruction::first_k();
    if constexpr (K_MAJOR) return from.tile.template as<Values>(from.first + vector, k);
    Values gathered;
#pragma unroll
    for (int i = 0; i < Instruction::kValues; ++i) gathered.values[i] = from.get(vector, k + i);
    return gathered;
  }

  template <class Tile>
  static KILN_DEVICE Values load(const RegOperand<Element, Tile>& from, int vector, int k) {
    const u32* words = from.step(vector / 32, k) + vector / 16 % 2;
    return bit_cast<Values>(u64{words[2]} << 32 | words[0]);
  }
};

}  // namespace kiln
