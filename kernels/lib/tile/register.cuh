// Tiles in the registers of a group of threads: a wave, a warpgroup or a block.
//
// A layout says who holds what. It covers a slab of kRows rows, of which each thread has kSlots. A thread's
// value i is in its row slot(i), and step(i) columns after its first. Both are known at compile time. The
// values take turns between the rows, kRun at a time.
#pragma once

#include "kiln/wave.cuh"

namespace kiln {

// That of mma.sync, for 32 threads, and of WGMMA, for 128: two neighbouring columns in every eight, of two
// rows.
template <int THREADS>
struct QuadLayout {
  static constexpr int kThreads = THREADS, kRows = THREADS / 2, kColumns = 8, kSlots = 2;
  static constexpr int kLanesARow = 4, kLaneStride = 1, kRun = 2;

  static KILN_DEVICE constexpr int slot(int i) { return i / 2 % 2; }
  static KILN_DEVICE constexpr int step(int i) { return i / 4 * 8 + i % 2; }
  static KILN_DEVICE int row(int slot, u32 thread) { return thread / 32 * 16 + thread % 32 / 4 + slot * 8; }
  static KILN_DEVICE int first_column(u32 thread) { return thread % 4 * 2; }
};

// That of two mma.syncs, of which one has the even columns of every sixteen and the other the odd ones.
struct EvenOddLayout : QuadLayout<32> {
  static constexpr int kColumns = 16;

  static KILN_DEVICE constexpr int step(int i) { return i / 8 * 16 + i % 2 * 2 + i / 4 % 2; }
  static KILN_DEVICE int first_column(u32 thread) { return thread % 4 * 4; }
};

// That of two MFMAs with their operands swapped: four neighbouring columns in every sixteen, of two rows. The
// values are numbered as above, in pairs that take turns between the rows, so that kernels need not tell the
// two apart.
struct MfmaLayout {
  static constexpr int kThreads = 64, kRows = 32, kColumns = 16, kSlots = 2;
  static constexpr int kLanesARow = 4, kLaneStride = 16, kRun = 2;

  static KILN_DEVICE constexpr int slot(int i) { return i / 2 % 2; }
  static KILN_DEVICE constexpr int step(int i) { return i / 8 * 16 + i / 4 % 2 * 2 + i % 2; }
  static KILN_DEVICE int row(int slot, u32 thread) { return thread / 64 * 32 + thread % 16 + slot * 16; }
  static KILN_DEVICE int first_column(u32 thread) { return thread % 64 / 16 * 4; }
};

// For scalar products: threads lie DOWN x ACROSS, and each has patches of HEIGHT x 4.
template <int DOWN, int ACROSS, int HEIGHT = 4>
struct GridLayout {
  static constexpr int kThreads = DOWN * ACROSS, kRows = DOWN * HEIGHT, kColumns = ACROSS * 4,
                       kSlots = HEIGHT;
  static constexpr int kLanesARow = ACROSS, kLaneStride = 1, kRun = 4;

  static KILN_DEVICE constexpr int slot(int i) { return i / 4 % HEIGHT; }
  static KILN_DEVICE constexpr int step(int i) { return i / (4 * HEIGHT) * kColumns + i % 4; }
  static KILN_DEVICE int row(int slot, u32 thread) { return thread / ACROSS * HEIGHT + slot; }
  static KILN_DEVICE int first_column(u32 thread) { return thread % ACROSS * 4; }
};

// Like a plain array, it starts with no values unless it is given `= {}`.
template <class Value, int ROWS, int COLUMNS, class AnyLayout>
struct RegTile {
  using Element = Value;
  using Layout = AnyLayout;
  static_assert(ROWS > 0 && ROWS % Layout::kRows == 0,
                "a register tile's rows are whole slabs: 16 for mma.sync, 32 for MFMA and 64 for WGMMA");
  static_assert(COLUMNS > 0 && COLUMNS % Layout::kColumns == 0,
                "a register tile's columns come in eights on NVIDIA, and in sixteens for MFMA");

  static constexpr int kRows = ROWS, kColumns = COLUMNS;
  static constexpr int kSlabs = ROWS / Layout::kRows;
  static constexpr int kInASlab = Layout::kRows * COLUMNS / Layout::kThreads;
  static constexpr int kCount = kSlabs * kInASlab;        // of a thread's values
  static constexpr int kSlots = kSlabs * Layout::kSlots;  // and of its rows

  // Where this thread's value i lies in the tile.
  static KILN_DEVICE constexpr int slot(int i) {
    return i / kInASlab * Layout::kSlots + Layout::slot(i % kInASlab);
  }
  static KILN_DEVICE int row(int i) { return row_of_slot(slot(i)); }
  static KILN_DEVICE int column(int i) { return Layout::first_column(thread()) + Layout::step(i % kInASlab); }

  // The value that a slot has in the thread's n-th column, of kInARow.
  static constexpr int kInARow = kCount / kSlots;
  static KILN_DEVICE constexpr int index(int slot, int n) {
    return slot / Layout::kSlots * kInASlab +
           (n / Layout::kRun * Layout::kSlots + slot % Layout::kSlots) * Layout::kRun + n % Layout::kRun;
  }

  static KILN_DEVICE int row_of_slot(int slot) {
    return slot / Layout::kSlots * Layout::kRows + Layout::row(slot % Layout::kSlots, thread());
  }

  KILN_DEVICE Value& operator[](int i) { return values[i]; }
  KILN_DEVICE const Value& operator[](int i) const { return values[i]; }

  // Folds each row with Max, Sum or the like, for all the threads that hold it. Every lane must make the
  // call.
  template <class Op>
  KILN_DEVICE void reduce_rows(Op op, Value (&of_slots)[kSlots]) const {
    reduce_own(op, of_slots);
#pragma unroll
    for (Value& value : of_slots) value = across_row(value, op);
  }

  // Folds only this thread's values of each row.
  template <class Op>
  KILN_DEVICE void reduce_own(Op op, Value (&of_slots)[kSlots]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      of_slots[slot(i)] = Layout::step(i % kInASlab) == 0 ? values[i] : op(of_slots[slot(i)], values[i]);
  }

  // Folds one value from each of the threads that hold a row.
  template <class Op>
  static KILN_DEVICE Value across_row(Value value, Op op) {
    static_assert(Layout::kLanesARow * Layout::kLaneStride <= kWaveSize, "a row must lie within one wave");
#pragma unroll
    for (int lanes = 1; lanes < Layout::kLanesARow; lanes *= 2)
      value = op(value, shuffle_xor(value, lanes * Layout::kLaneStride));
    return value;
  }

  Value values[kCount];

 private:
  static KILN_DEVICE u32 thread() { return threadIdx.x % Layout::kThreads; }
};

// An accumulator, rounded to f16 or bf16, as the left operand of another product. Matrix instructions want
// that laid out as their results are, so no value changes threads.
template <class Half, class Tile>
struct RegOperand {
  static_assert(sizeof(Half) == 2 && Tile::kColumns % 16 == 0,
                "an operand in registers has 16-bit elements, and columns in sixteens");
  static constexpr int kDepth = Tile::kColumns;
  static constexpr bool kIsInRegisters = true;

  RegOperand() = default;
  KILN_DEVICE explicit RegOperand(const Tile& tile) {
#pragma unroll
    for (int i = 0; i < Tile::kCount / 2; ++i) words[i] = pack_pair<Half>(tile[2 * i], tile[2 * i + 1]);
  }

  // The four words that hold sixteen terms of a slab, from term k.
  KILN_DEVICE const u32* step(int slab, int k) const { return words + slab * Tile::kInASlab / 2 + k / 4; }

  u32 words[Tile::kCount / 2];
};

template <class Half, class Tile>
KILN_DEVICE RegOperand<Half, Tile> as_operand(const Tile& tile) {
  return RegOperand<Half, Tile>(tile);
}

// ROWS rows of a shared tile of 8-bit floats, from `first` on, as a left operand of f16 or bf16. Both hold
// them exactly.
template <class Half, int ROWS, class Layout, class Tile>
KILN_DEVICE auto widened_rows_of(const Tile& tile, int first) {
  using Wide = RegTile<float, ROWS, Tile::kColumns, Layout>;
  RegOperand<Half, Wide> operand;
#pragma unroll
  for (int i = 0; i < Wide::kCount; i += 2)
    operand.words[i / 2] = Tile::Element::template widen_pair<Half>(
        tile.template as<u16>(first + Wide::row(i), Wide::column(i)));
  return operand;
}

}  // namespace kiln
