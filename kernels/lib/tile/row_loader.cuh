// Copies rows that lie anywhere, as those of a paged cache do, into a shared tile.
//
// Each thread finds the addresses of kOwn rows, and the lanes of its wave then copy their rows together. So a
// row's address is worked out once, and not for each piece. The calls take `address(i)`, which gives that of
// row(i). A null address gives zeros, and so do the tile's columns from COLUMNS on. Rows start and end at
// multiples of 16 bytes. As with a Loader, start() comes before a product and finish() after it. THREADS
// consecutive threads, in whole waves, make each call.
#pragma once

#include "kiln/size.cuh"
#include "kiln/tile/pipeline.cuh"
#include "kiln/tile/shared.cuh"
#include "kiln/wave.cuh"

namespace kiln {

// Which of ROWS rows a thread finds. It is the same for tiles of any width.
template <int ROWS, int THREADS>
struct OwnRows {
  static constexpr int kWaves = THREADS / kWaveSize;
  static constexpr int kRowsAWave = ROWS % kWaves == 0 ? ROWS / kWaves : cdiv(ROWS, 8 * kWaves) * 8;
  static constexpr int kOwn = cdiv(kRowsAWave, kWaveSize);

  static KILN_DEVICE int first_row() { return kWaves == 1 ? 0 : wave_index() % kWaves * kRowsAWave; }
  static KILN_DEVICE int row(int i) { return min(first_row() + i * kWaveSize + lane_index(), ROWS - 1); }
};

// Element is the source's type. It may be an 8-bit float, which is widened exactly to the tile's 16 bits.
// COLUMNS may be kAnySize, and each call then gives their number.
template <class Element, int COLUMNS, class Tile, int THREADS, Copy COPY = kBlockCopy>
class RowLoader : public OwnRows<Tile::kRows, THREADS> {
  using Own = OwnRows<Tile::kRows, THREADS>;
  using Stored = typename Tile::Element;
  static constexpr bool kWidens = !kIsSame<Element, Stored>, kIsPlain = COPY == Copy::kPlain;
  static constexpr int kSize = 16 / sizeof(Element), kPieces = Tile::kFilledColumns / kSize;
  // Eight lanes take 128 bytes of a row, which is a line of the cache.
  static constexpr int kLanes = kPieces > 4 ? 8 : kPieces > 2 ? 4 : kPieces, kRowsAtOnce = kWaveSize / kLanes;
  static constexpr int kRounds = cdiv(Own::kRowsAWave, kRowsAtOnce), kInARound = cdiv(kPieces, kLanes);

  static_assert(!kWidens || (sizeof(Element) == 1 && sizeof(Stored) == 2),
                "the only conversion is from 8-bit floats to 16 bits");
  static_assert(COLUMNS == kAnySize || (COLUMNS % kSize == 0 && COLUMNS <= Tile::kColumns),
                "rows are whole pieces of 16 bytes, and fit in the tile");

 public:
  template <class Address>
  KILN_DEVICE void start(Address address, Tile& to, Size<COLUMNS> columns = COLUMNS) {
    const Element* own = nullptr;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (round % kLanes == 0) own = address(round / kLanes);
      start_round(round, own, columns, to, pieces_[kIsPlain ? round : 0]);
    }
  }

  // If cp.async brings 8-bit floats, each thread waits for its own here, and widens them in place.
  KILN_DEVICE void finish([[maybe_unused]] Tile& to) const {
#pragma unroll
    for (int round = 0; round < (kIsPlain ? kRounds : 0); ++round)
      for_each_piece(round, [&](int piece) KILN_INLINED { put(round, piece, pieces_[round][piece], to); });
#if KILN_SM >= 80
    if constexpr (kWidens && !kIsPlain) {
      commit_copies(), await_copies<0>();
#pragma unroll 2
      for (int round = 0; round < kRounds; ++round)
        for_each_piece(round, [&](int piece) { put(round, piece, place(round, piece, 0, to), to); });
    }
#endif
  }

  template <class Address>
  static KILN_DEVICE void copy(Address address, Tile& to, Size<COLUMNS> columns = COLUMNS) {
    RowLoader loader;
    loader.start(address, to, columns), loader.finish(to);
  }

 private:
  static KILN_DEVICE int lane_row() { return lane_index() / kLanes; }
  static KILN_DEVICE int lane_column() { return lane_index() % kLanes * kSize; }

  // The swizzle repeats every eight rows. Saying so leaves most of an offset to the instruction's constant.
  static KILN_DEVICE u32 offset_of(int round, int piece, int further = 0) {
    const int down = round * kRowsAtOnce;
    return Tile::offset_of(Own::first_row() + lane_row() + down % 8, lane_column() + further) +
           down / 8 * 8 * Tile::kRowBytes + Tile::panel_of(piece * kLanes * kSize);
  }

  // Calls `visit(piece)` for this thread's pieces of one row. The last wave may have fewer rows than the
  // others.
  template <class Visit>
  static KILN_DEVICE void for_each_piece(int round, Visit visit) {
    constexpr int kFewest = Tile::kRows - (Own::kWaves - 1) * Own::kRowsAWave;
    const int rows = min(Own::kRowsAWave, Tile::kRows - Own::first_row());
    if ((round + 1) * kRowsAtOnce > kFewest && round * kRowsAtOnce + lane_row() >= rows) return;
#pragma unroll
    for (int piece = 0; piece < kInARound; ++piece) {
      if ((piece + 1) * kLanes <= kPieces || piece * kLanes + lane_index() % kLanes < kPieces) visit(piece);
    }
  }

  static KILN_DEVICE void start_round(int round, const Element* own, Size<COLUMNS> columns,
                                      [[maybe_unused]] Tile& to, uint4 (&pieces)[kInARound]) {
    const int down = round * kRowsAtOnce;
    const u64 row = shuffle(reinterpret_cast<u64>(own), down % kWaveSize + lane_row());
    const auto* first = reinterpret_cast<const uint4*>(row + lane_column() * sizeof(Element));
    for_each_piece(round, [&](int piece) {
      const bool exists = row != 0 && (COLUMNS == Tile::kFilledColumns ||
                                       piece * kLanes * kSize + lane_column() < KILN_SIZE(COLUMNS, columns));
#if KILN_SM >= 80
      if constexpr (!kIsPlain)
        return copy_async<16>(shared_address(&to) + offset_of(round, piece), first + piece * kLanes,
                              exists ? 16 : 0);
#endif
      pieces[piece] = {};
      if (exists) pieces[piece] = first[piece * kLanes];
    });
  }

  static KILN_DEVICE uint4& place(int round, int piece, int further, Tile& to) {
    return *reinterpret_cast<uint4*>(to.bytes[0][0] + offset_of(round, piece, further));
  }

  static KILN_DEVICE void put(int round, int piece, uint4 bits, Tile& to) {
    if constexpr (kWidens)
      place(round, piece, 0, to) = widened(bits.x, bits.y),
                             place(round, piece, 8, to) = widened(bits.z, bits.w);
    else
      place(round, piece, 0, to) = bits;
  }

  static KILN_DEVICE uint4 widened(u32 first, u32 second) {
    const auto pair = [](u32 bits) { return Element::template widen_pair<Stored>(static_cast<u16>(bits)); };
    return {pair(first), pair(first >> 16), pair(second), pair(second >> 16)};
  }

  uint4 pieces_[kIsPlain ? kRounds : 1][kInARound] = {};
};

}  // namespace kiln
