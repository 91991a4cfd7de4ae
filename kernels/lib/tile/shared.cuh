// Tiles in shared memory, and the views of them that a matrix product takes.
#pragma once

#include "kiln/math.cuh"
#include "kiln/nvidia/layouts.cuh"

namespace kiln {

// Four bits. The first of two is in a byte's low half.
struct u4 {
  u8 bits;
};

template <class Element>
constexpr int kBitsOf = kIsSame<Element, u4> ? 4 : 8 * sizeof(Element);

// Swizzled as TMA writes it and as the matrix instructions read it, with no bank conflict. Rows of over 128
// bytes are cut into panels, each of which is a swizzled tile.
template <class Value, int ROWS, int COLUMNS>
struct alignas(1024) SharedTile {
  using Element = Value;
  static constexpr int kBits = kBitsOf<Element>;
  static_assert(kBits <= 32, "a shared tile's elements have from 4 to 32 bits");
  static_assert(ROWS > 0 && ROWS % 8 == 0,
                "a shared tile's rows come in eights, which is the swizzle's period");

  static constexpr int kRows = ROWS;
  static constexpr int kColumns = COLUMNS;
  // A matrix instruction reads 32 bytes of a row, so loaders fill up the last of those with zeros.
  static constexpr int kFilledColumns = cdiv(COLUMNS * kBits, 256) * 256 / kBits;
  static constexpr int kRowBytes = COLUMNS * kBits <= 256 ? 32 : COLUMNS * kBits <= 512 ? 64 : 128;
  static constexpr int kPanelWidth = kRowBytes * 8 / kBits;
  static constexpr int kPanels = cdiv(COLUMNS, kPanelWidth);
  static constexpr int kPanelBytes = ROWS * kRowBytes;

  // A column's panel, as an offset, and its byte in that panel's rows.
  static KILN_DEVICE constexpr int panel_of(u32 column) { return column / kPanelWidth * kPanelBytes; }
  static KILN_DEVICE constexpr int byte_of(u32 column) { return column % kPanelWidth * kBits / 8; }

  static KILN_DEVICE u32 offset_of(int row, int column) {
    return panel_of(column) + swizzled<kRowBytes>(row, byte_of(column));
  }

  // Up to 16 bytes that start at that element, and are aligned to their size.
  template <class Piece>
  KILN_DEVICE const Piece& as(int row, int column) const {
    return *reinterpret_cast<const Piece*>(bytes[0][0] + offset_of(row, column));
  }

  template <class Piece>
  KILN_DEVICE Piece& as(int row, int column) {
    return *reinterpret_cast<Piece*>(bytes[0][0] + offset_of(row, column));
  }

  KILN_DEVICE Element get(int row, int column) const {
    if constexpr (kBits == 4)
      return {static_cast<u8>(as<u8>(row, column) >> column % 2 * 4 & 15)};
    else
      return as<Element>(row, column);
  }

  KILN_DEVICE void set(int row, int column, Element value) {
    static_assert(kBits >= 8, "two threads would race for a byte; write pairs of u4 through as<u8>()");
    as<Element>(row, column) = value;
  }

  // COUNT of its rows, from a multiple of eight on, as a tile of their own.
  template <int COUNT>
  KILN_DEVICE SharedTile<Value, COUNT, COLUMNS>& part(int first_row) {
    static_assert(COUNT == ROWS || kPanels == 1, "only a tile of one panel has parts");
    return *reinterpret_cast<SharedTile<Value, COUNT, COLUMNS>*>(bytes[0][first_row]);
  }

  // Likewise the panel that starts at that column.
  KILN_DEVICE const SharedTile<Value, ROWS, kPanelWidth>& panel(int first_column) const {
    return *reinterpret_cast<const SharedTile<Value, ROWS, kPanelWidth>*>(bytes[first_column / kPanelWidth]);
  }

  u8 bytes[kPanels][ROWS][kRowBytes];
};

enum class Order { kRowMajor, kColumnMajor };

// A plain tile of floats or ints, for scalar products. Four spare elements stagger its lines over the banks.
template <class Value, int ROWS, int COLUMNS, Order ORDER = Order::kRowMajor>
struct alignas(16) PaddedTile {
  using Element = Value;
  static constexpr int kRows = ROWS;
  static constexpr int kColumns = COLUMNS;
  static constexpr int kFilledColumns = COLUMNS;
  static constexpr bool kByRows = ORDER == Order::kRowMajor;

  KILN_DEVICE Element get(int row, int column) const {
    return kByRows ? lines[row][column] : lines[column][row];
  }
  KILN_DEVICE void set(int row, int column, Element value) {
    (kByRows ? lines[row][column] : lines[column][row]) = value;
  }

  Element lines[kByRows ? ROWS : COLUMNS][(kByRows ? COLUMNS : ROWS) + 4];
};

// One side of a product: vectors of DEPTH terms, from the one numbered `first` on. If it is K-major they are
// the tile's rows, and otherwise its columns.
template <class AnyTile, bool K_MAJOR, int DEPTH>
struct Operand {
  using Tile = AnyTile;
  static constexpr bool kIsKMajor = K_MAJOR, kIsInRegisters = false;
  static constexpr int kDepth = DEPTH;

  KILN_DEVICE auto get(int vector, int k) const {
    return K_MAJOR ? tile.get(first + vector, k) : tile.get(k, first + vector);
  }

  const Tile& tile;
  int first;
};

// With DEPTH, only so many first terms count.
template <int DEPTH = 0, class Tile>
KILN_DEVICE Operand<Tile, true, DEPTH != 0 ? DEPTH : Tile::kFilledColumns> rows_of(const Tile& tile,
                                                                                   int first = 0) {
  return {tile, first};
}

template <class Tile>
KILN_DEVICE Operand<Tile, false, Tile::kRows> columns_of(const Tile& tile, int first = 0) {
  return {tile, first};
}

}  // namespace kiln
