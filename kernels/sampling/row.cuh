// One row of values, cut into segments in a way that depends on its length alone.
//
// A tile is 128 values, read by a group of 8 lanes with 16 each. A segment is one tile, or as many as it
// takes to keep a row within kMaxSegments.
#pragma once

#include "kiln/math.cuh"
#include "kiln/vector.cuh"

namespace kiln::sampling {

constexpr int kTileSize = 128;
constexpr int kGroupLanes = 8;
constexpr int kSliceSize = kTileSize / kGroupLanes;
constexpr int kMaxSegments = 2048;

// Where this lane's element i lies in a tile. The group's vectors interleave, so that each load covers a
// whole cache line.
KILN_DEVICE int place_in_tile(u32 i) {
  constexpr u32 kWidth = Vector<T>::kSize;
  return static_cast<int>((i / kWidth * kGroupLanes + threadIdx.x % kGroupLanes) * kWidth + i % kWidth);
}

// A lane's share of a tile.
template <class Element>
struct Slice {
  static constexpr int kWidth = Vector<Element>::kSize;
  static constexpr int kVectors = kSliceSize / kWidth;

  Vector<Element> vectors[kVectors];

  // Element i is `value(i)`.
  template <class Value>
  static KILN_DEVICE Slice of(Value value) {
    Slice slice;
#pragma unroll
    for (int v = 0; v < kVectors; ++v)
      slice.vectors[v] = Vector<Element>::of([&](int i) { return value(v * kWidth + i); });
    return slice;
  }

  KILN_DEVICE float operator[](int i) const { return vectors[i / kWidth][i % kWidth]; }
};

// Adds in a fixed order, pairwise.
template <class AnySlice, class Term>
KILN_DEVICE auto sum_over(const AnySlice& slice, Term term) {
  const auto pair = [&](int i) { return term(slice[i]) + term(slice[i + 1]); };
  const auto quad = [&](int i) { return pair(i) + pair(i + 2); };
  return (quad(0) + quad(4)) + (quad(8) + quad(12));
}

// A row as it lies in memory. Others derive from it, and change what [] and load() give.
struct StoredRow {
  const T* values;
  int size;
  int segment_size;
  int segments;

  KILN_DEVICE StoredRow(const T* values, int size) : values(values), size(size) {
    const u32 tiles = cdiv<u32>(size, kTileSize);
    const u32 tiles_each = cdiv<u32>(tiles, kMaxSegments);
    segment_size = static_cast<int>(tiles_each * kTileSize);
    segments = static_cast<int>(tiles_each == 1 ? tiles : cdiv(tiles, tiles_each));
  }

  KILN_DEVICE float operator[](int token) const { return values[token]; }

  // The tile that begins at token `start`. Places past the end of the row read as -inf.
  KILN_DEVICE Slice<T> load(int start) const {
    using Piece = Vector<T>;
    Slice<T> slice;
    const int first = start + place_in_tile(0);
    const T* const mine = values + first;
    constexpr int kStep = kGroupLanes * Piece::kSize;
    if (Piece::can_load(values) && start + kTileSize <= size) {
#pragma unroll
      for (int v = 0; v < slice.kVectors; ++v) slice.vectors[v] = Piece::load(mine + v * kStep);
    } else {
#pragma unroll
      for (int v = 0; v < slice.kVectors; ++v) {
        slice.vectors[v] = Piece::load_first(mine + v * kStep, size - first - v * kStep, T(-infinity()));
      }
    }
    return slice;
  }
};

}  // namespace kiln::sampling
