// A block's copies from global memory to a shared tile. A source is any of global.cuh's, and what it lacks
// becomes zeros.
//
// A Loader works in two calls, so that its loads overlap a product: start() before it, and finish() after. It
// deals the tile to the threads in pieces of 16 bytes.
#pragma once

#include "kiln/tile/global.cuh"
#include "kiln/tile/pipeline.cuh"
#include "kiln/tile/shared.cuh"
#include "kiln/vector.cuh"

namespace kiln {

// This thread's number. RDNA has too few registers to keep each copy's addresses from one step to the next,
// as the compiler would if it saw where they come from.
KILN_DEVICE u32 copying_thread() {
  u32 thread = threadIdx.x;
#if KILN_HIP && KILN_WAVE_SIZE == 32
  asm volatile("" : "+v"(thread));
#endif
  return thread;
}

// Element by element and at once, for any types and any alignment. It takes hardly any registers.
template <int THREADS, class Source, class Tile>
KILN_DEVICE void copy_tile(const Source& from, Tile& to) {
  using Element = typename Tile::Element;
#pragma unroll 4
  for (u32 i = copying_thread(); i < Tile::kRows * Tile::kFilledColumns; i += THREADS) {
    const int row = i / Tile::kFilledColumns, column = i % Tile::kFilledColumns;
    to.set(row, column, from.has(row, column) ? static_cast<Element>(*from.at(row, column)) : Element{});
  }
}

template <class Element, class Tile, int THREADS>
struct Pieces {
  static constexpr int kSize = 16 / sizeof(Element);
  static constexpr int kAcross = Tile::kFilledColumns / kSize;
  static constexpr int kCount = Tile::kRows * kAcross;
  static constexpr int kInAThread = cdiv(kCount, THREADS);
  static_assert(Tile::kFilledColumns % kSize == 0,
                "a tile's rows must be whole pieces of 16 bytes of the source");

  // Calls `visit(i, row, column)` for this thread's.
  template <class Visit>
  static KILN_DEVICE void for_each(Visit visit) {
    const u32 thread = copying_thread();
#pragma unroll
    for (int i = 0; i < kInAThread; ++i) {
      // In the usual case a thread keeps its column, and the compiler must be able to see that.
      const u32 piece = THREADS % kAcross == 0 ? thread : i * THREADS + thread;
      const int row = piece / kAcross + (THREADS % kAcross == 0 ? i * (THREADS / kAcross) : 0);
      if (kCount % THREADS == 0 || row < Tile::kRows)
        visit(i, row, static_cast<int>(piece % kAcross * kSize));
    }
  }
};

// Element is the source's type. Plain copies take any alignment, and may convert on the way. WHOLE_PIECES
// promises that the source's rows start and end at multiples of 16 bytes, which saves instructions.
template <class Element, class Tile, int THREADS, Copy COPY = kBlockCopy, bool WHOLE_PIECES = false>
class Loader {
  static_assert(COPY == Copy::kPlain, "cp.async needs sm_80, and TMA has its own loads in kiln/tile/tma.cuh");
  using Own = Pieces<Element, Tile, THREADS>;
  using Piece = Vector<Element>;
  using Stored = typename Tile::Element;

 public:
  template <class Source>
  KILN_DEVICE void start(const Source& from, Tile&) {
    if (WHOLE_PIECES ||
        (from.is_aligned() && (from.columns >= Tile::kFilledColumns || from.columns % Own::kSize == 0))) {
      Own::for_each([&](int i, int row, int column) {
        uint4 bits = {};
        if (from.has(row, column)) bits = *reinterpret_cast<const uint4*>(from.at(row, column));
        pieces_[i] = {{bits.x, bits.y, bits.z, bits.w}};
      });
      return;
    }
#pragma unroll 1
    for (int element = 0; element < Own::kSize; ++element) {
      Own::for_each([&](int i, int row, int column) {
        push(pieces_[i], from.has(row, column + element) ? *from.at(row, column + element) : Element{});
      });
    }
  }

  KILN_DEVICE void finish(Tile& to) const {
    if constexpr (kIsSame<Tile, SharedTile<Element, Tile::kRows, Tile::kColumns>>)
      Own::for_each([&](int i, int row, int column) {
        const u32* words = pieces_[i].words;
        to.template as<uint4>(row, column) = {words[0], words[1], words[2], words[3]};
      });
    else
      finish(to, [](int, int, Element element) { return element; });
  }

  // Stores `convert(row, column, element)`, which is how quantised weights are scaled. It gets the zeros too.
  template <class Convert>
  KILN_DEVICE void finish(Tile& to, Convert convert) const {
    Own::for_each([&](int i, int row, int column) {
      const auto converted = [&](int j) { return convert(row, column + j, pieces_[i].at(j)); };
      if constexpr (sizeof(Stored) == 2 && sizeof(Element) <= 2) {
#pragma unroll
        for (int first = 0; first < Own::kSize; first += 8)
          to.template as<Vector<Stored>>(row, column + first) =
              Vector<Stored>::of([&](int j) { return static_cast<float>(converted(first + j)); });
      } else {
#pragma unroll
        for (int j = 0; j < Own::kSize; ++j) to.set(row, column + j, static_cast<Stored>(converted(j)));
      }
    });
  }

 private:
  // Moves the others down. Unlike an index, this lets a loop that is not unrolled keep a piece in registers.
  static KILN_DEVICE void push(Piece& piece, Element element) {
    u32 bits = 0;
    memcpy(&bits, &element, sizeof(Element));
#pragma unroll
    for (int i = 0; i < 4; ++i)
      piece.words[i] = static_cast<u32>(
          (u64{i < 3 ? piece.words[(i + 1) % 4] : bits} << 32 | piece.words[i]) >> 8 * sizeof(Element));
  }

  Piece pieces_[Own::kInAThread] = {};
};

#if KILN_SM >= 80
// The source must be aligned. The pipeline's wait() finishes the copies.
template <class Element, class Tile, int THREADS, bool WHOLE_PIECES>
class Loader<Element, Tile, THREADS, Copy::kAsync, WHOLE_PIECES> {
  static_assert(kIsSame<Tile, SharedTile<Element, Tile::kRows, Tile::kColumns>>,
                "cp.async cannot convert, and fills only a SharedTile; use Copy::kPlain");
  using Own = Pieces<Element, Tile, THREADS>;

 public:
  template <class Source>
  KILN_DEVICE void start(const Source& from, Tile& to) const {
    Own::for_each([&](int, int row, int column) {
      const u32 bytes = WHOLE_PIECES ? 16 : min(from.columns - column, Own::kSize) * sizeof(Element);
      copy_async<16>(shared_address(&to) + Tile::offset_of(row, column), from.at(row, column),
                     from.has(row, column) ? bytes : 0);
    });
  }

  KILN_DEVICE void finish(Tile&) const {}
};
#endif

}  // namespace kiln
