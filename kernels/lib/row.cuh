// A thread's share of a row, which it holds in registers: HELD pieces of PIECE neighbouring elements. The row
// may have any length and alignment.
#pragma once

#include "kiln/vector.cuh"

namespace kiln {

// The code for a rare row is kept out of line, to shorten the compile.
template <class Piece, class Element>
KILN_OUTLINED Piece load_rare(const Element* row, int start, int size, Element fill) {
  return Piece::load_within(row, start, size, fill);
}

template <class Piece, class Element>
KILN_OUTLINED void store_rare(Piece piece, Element* row, int start, int size) {
  piece.store_within(row, start, size);
}

// How often a row is made of whole and aligned pieces.
enum class Whole { kSeldom, kUsually, kAlways };

template <int PIECE, int HELD, Whole WHOLE = Whole::kUsually>
struct RowShare {
  static constexpr int kCount = PIECE * HELD;

  template <class Element>
  struct Held {
    using Piece = Vector<Element, PIECE>;

    // Element i is the float `value(i)`, rounded.
    template <class Value>
    static KILN_DEVICE Held of(Value value) {
      Held held;
#pragma unroll
      for (int p = 0; p < HELD; ++p) held.pieces[p] = Piece::of([&](int i) { return value(p * PIECE + i); });
      return held;
    }

    KILN_DEVICE float operator[](int i) const { return pieces[i / PIECE][i % PIECE]; }

    // Between two passes over narrow elements, so that the compiler does not keep the first one's floats for
    // the second. Those take twice the registers. It adds 0, which the compiler does not know, since the grid
    // has one dimension.
    KILN_DEVICE void keep_packed() {
#pragma unroll
      for (int i = 0; i < HELD * Piece::kWords && sizeof(Element) < 4; ++i)
        pieces[i / Piece::kWords].words[i % Piece::kWords] += blockIdx.y;
    }

    Piece pieces[HELD];
  };

  // `lanes` threads take turns at the pieces of a row, and go over it in chunks.
  static KILN_DEVICE RowShare of(int lane, int lanes, int size, int chunk = 0) {
    return {(chunk * HELD * lanes + lane) * PIECE, lanes * PIECE, size};
  }

  KILN_DEVICE int start_of(int piece) const { return first + piece * step; }
  KILN_DEVICE bool has(int i) const { return start_of(i / PIECE) + i % PIECE < size; }

  template <Whole ITS_WHOLE>
  KILN_DEVICE RowShare<PIECE, 1, ITS_WHOLE> only(int piece) const {
    return {start_of(piece), step, size};
  }

  // Asking once for a row keeps the usual path free of jumps, each of which can miss the instruction cache.
  template <class Element>
  KILN_DEVICE bool has_whole_pieces(const Element* row) const {
    if constexpr (WHOLE != Whole::kUsually) return WHOLE == Whole::kAlways;
    return size % PIECE == 0 && Vector<Element, PIECE>::can_load(row);
  }

  // What lies past the row's end is not read, and becomes `fill`.
  template <class Element>
  KILN_DEVICE Held<Element> load(const Element* row, float fill = 0.0f) const {
    using Piece = Vector<Element, PIECE>;
    Held<Element> held;
    if (has_whole_pieces(row)) {
#pragma unroll
      for (int p = 0; p < HELD; ++p) {
        held.pieces[p] = Piece::of([&](int) { return fill; });
        if (start_of(p) < size) held.pieces[p] = Piece::load(row + start_of(p));
      }
    } else {
#pragma unroll
      for (int p = 0; p < HELD; ++p)
        held.pieces[p] = WHOLE == Whole::kSeldom ? Piece::load_within(row, start_of(p), size, Element(fill))
                                                 : load_rare<Piece>(row, start_of(p), size, Element(fill));
    }
    return held;
  }

  template <class Element>
  KILN_DEVICE void store(const Held<Element>& held, Element* row) const {
    if (has_whole_pieces(row)) {
#pragma unroll
      for (int p = 0; p < HELD; ++p) {
        if (start_of(p) < size)
          *reinterpret_cast<Vector<Element, PIECE>*>(row + start_of(p)) = held.pieces[p];
      }
    } else {
#pragma unroll
      for (int p = 0; p < HELD; ++p)
        WHOLE == Whole::kSeldom ? held.pieces[p].store_within(row, start_of(p), size)
                                : store_rare(held.pieces[p], row, start_of(p), size);
    }
  }

  int first;
  int step;
  int size;  // of the row
};

}  // namespace kiln
