// Tensors as runs of 16-byte pieces, and how blocks and threads share those out.
#pragma once

#include "kiln/math.cuh"
#include "kiln/vector.cuh"

using namespace kiln;

using Piece = Vector<T>;

KILN_DEVICE i64 pieces_in(i64 elements) { return cdiv<i64>(elements, Piece::kSize); }

// Neighbouring pieces, or rows.
struct Tile {
  i64 first;
  int count;
};

KILN_DEVICE i64 share_of(i64 total) { return cdiv<i64>(total, gridDim.x); }

// This block's share of `total` things, `most` at a time. Past the share's end they are empty.
KILN_DEVICE Tile tile_of(i64 total, i64 share, int most, int round) {
  const i64 first = share * blockIdx.x + i64{most} * round;
  const i64 end = min(total, share * (blockIdx.x + 1));
  return {first, static_cast<int>(clamp<i64>(end - first, 0, most))};
}

// Those that are not empty, for a range-based loop.
struct Tiles {
  KILN_DEVICE bool is_done() const { return (**this).count == 0; }
  KILN_DEVICE Tiles begin() const { return *this; }
  KILN_DEVICE Tiles end() const { return *this; }
  KILN_DEVICE bool operator!=(const Tiles&) const { return !is_done(); }
  KILN_DEVICE Tile operator*() const { return tile_of(total, share, most, round); }
  KILN_DEVICE void operator++() { ++round; }

  i64 total;
  int most;
  i64 share = share_of(total);
  int round = 0;
};

// Some elements at any alignment, by pieces. Beyond their end are zeros that cannot be written. If the pieces
// are known to be whole and aligned, no access tests for that: the tests would keep loads from overlapping.
template <class Element, bool IS_WHOLE = false>
struct Stretch {
  KILN_DEVICE Piece load(int piece) const {
    if constexpr (IS_WHOLE) return Piece::load(data + i64{piece} * Piece::kSize);
    return Piece::load_within(data, piece * Piece::kSize, size, T{});
  }

  template <class Values>
  KILN_DEVICE void store(int piece, const Values& values) const {
    if constexpr (IS_WHOLE)
      reinterpret_cast<Values*>(data)[piece] = values;
    else
      values.store_within(data, piece * Piece::kSize, size);
  }

  // Calls `use` with the quickest Stretch that serves for so many pieces.
  template <class Use>
  KILN_DEVICE void for_pieces(int count, Use use) const {
    if (Piece::can_load(data) && count * Piece::kSize <= size)
      use(Stretch<Element, true>{data, size});
    else
      use(*this);
  }

  Element* data;
  int size;
};

template <class Element>
KILN_DEVICE Stretch<Element> stretch_of(Element* data, i64 size, Tile tile) {
  const i64 start = tile.first * Piece::kSize;
  return {data + start, static_cast<int>(clamp<i64>(size - start, 0, tile.count * Piece::kSize))};
}

// Threads that move pieces together.
struct Crew {
  static KILN_DEVICE Crew whole_block() { return {0, static_cast<int>(threadIdx.x), THREADS}; }

  // One for each rank, so that all links are busy at once. Threads that are left over stand by.
  static KILN_DEVICE Crew for_each_of(int world) {
    const int size = THREADS / world;
    const int peer = min(static_cast<int>(threadIdx.x) / size, world - 1);
    return {peer, static_cast<int>(threadIdx.x) - peer * size, size};
  }

  // Calls `store(i, load(i))` for each i below `count` that `wanted(i)` picks, with several loads under way.
  template <int IN_FLIGHT = 4, class Load, class Store, class Wanted>
  KILN_DEVICE void move(int count, Load load, Store store, Wanted wanted) const {
#pragma unroll 1
    for (int first = member < size ? member : count; first < count; first += IN_FLIGHT * size) {
      decltype(load(0)) held[IN_FLIGHT] = {};
      bool moves[IN_FLIGHT];
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; ++k) {
        moves[k] = first + k * size < count && wanted(first + k * size);
        if (moves[k]) held[k] = load(first + k * size);
      }
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; ++k) {
        if (moves[k]) store(first + k * size, held[k]);
      }
    }
  }

  template <int IN_FLIGHT = 4, class Load, class Store>
  KILN_DEVICE void move(int count, Load load, Store store) const {
    move<IN_FLIGHT>(count, load, store, [](int) { return true; });
  }

  template <class From, class To>
  KILN_DEVICE void copy(int count, From from, To to) const {
    from.for_pieces(count, [&](auto source) {
      to.for_pieces(count, [&](auto target) {
        move(
            count, [=](int i) { return source.load(i); },
            [=](int i, const Piece& piece) { target.store(i, piece); });
      });
    });
  }

  int peer;
  int member;
  int size;
};

// After a failure, so that what is left in an output cannot pass for a result: a NaN, or -1.
template <class Element>
KILN_DEVICE void spoil(Element* output, i64 count) {
  constexpr bool kIsFnuz = requires { requires Element::kIsFnuz; };
  u8* bytes = reinterpret_cast<u8*>(output);
#pragma unroll 1
  for (i64 i = i64{blockIdx.x} * THREADS + threadIdx.x; i < count * i64{sizeof(Element)};
       i += i64{gridDim.x} * THREADS)
    bytes[i] = kIsFnuz ? 0x80 : 0xff;
}
