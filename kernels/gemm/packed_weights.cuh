// The hook `weights` for what pack_w4 makes. Its rows are tiled like any others, two weights to a byte.
//
// A block that loads its own operands decodes them on their way to shared memory. On Hopper the bytes come by
// TMA with their scales beside them, and each consumer decodes its rows into WGMMA's registers.
#pragma once

#include "kiln/four_bits.cuh"
#include "kiln/tile/loader.cuh"
#include "kiln/wave.cuh"

constexpr int kWeightsAnElement = 2;
// With high tiles, WGMMA hides the decoding anyway.
constexpr bool kDecodesFasterWithSmallScales = kind == kind_mxfp4 && TILE_M <= 64;

template <bool SMALL_SCALES = false>
using Decoder = kiln::FourBitDecoder<static_cast<kiln::FourBits>(kind), T, S, SMALL_SCALES>;

// The rows of w for the outputs from `origin` on, from term k.
struct TileOfW {
  KILN_DEVICE const u8* codes(u32 row, int column) const {
    return call.packed + origin.batch * call.w_batch + row * call.w_row + (k + column) / 2;
  }
  KILN_DEVICE const S* scale(u32 row, int column) const {
    return call.packed_scales + origin.batch * call.scales_batch + place_of_group(row, column);
  }
  KILN_DEVICE const u8* zero(u32 row, int column) const {
    return call.packed_zeros + origin.batch * call.zeros_batch + place_of_group(row, column);
  }
  KILN_DEVICE u32 padded_n() const { return kiln::padded_for_packing(n_of(call)); }
  KILN_DEVICE u32 padded_k() const { return kiln::padded_for_packing(k_of(call)); }
  KILN_DEVICE i64 place_of_group(u32 row, int column) const {
    return i64{(k + column) / GROUP} * padded_n() + row;
  }

  const Call& call;
  Position origin;
  u32 k;
};

KILN_DEVICE TileOfW w_tile(const Call& call, Position at, u32 k) { return {call, at, k}; }

// It works as kiln::Loader does. A thread takes 32 columns of a row at a time.
template <class Tile, kiln::Copy, bool>
class WeightLoader {
 public:
  KILN_DEVICE void start(const TileOfW& from, Tile&) {
    Own::for_each([&](int i, int row, int byte) {
      const u32 in_w =
          row_of_w(from.call, part_of(row), from.origin.moved_within(from.call, 0, column_of(row)).n);
      pieces_[i].codes = kiln::Vector<u8>::load(from.codes(in_w, 2 * byte));
      pieces_[i].zero = ZEROS ? *from.zero(in_w, 2 * byte) : kiln::kUsualZeroPoint;
#pragma unroll
      for (int group = 0; group < kGroups; ++group)
        pieces_[i].scales[group] = *from.scale(in_w, 2 * byte + group * GROUP);
    });
  }

  KILN_DEVICE void finish(Tile& to) const {
    Own::for_each([&](int i, int row, int byte) {
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const Decoder<> decode(pieces_[i].scales[pair * kGroups / 4], pieces_[i].zero);
        kiln::Vector<T> eight;
#pragma unroll
        for (int word = 0; word < 4; ++word) eight.words[word] = decode(pieces_[i].codes.words[word], pair);
        put(to, row, 2 * byte + 8 * pair, eight);
      }
    });
  }

 private:
  static constexpr int kGroups = GROUP < 32 ? 2 : 1;  // in a piece

  struct Bytes {
    static constexpr int kRows = Tile::kRows, kFilledColumns = Tile::kColumns / 2;
  };
  using Own = kiln::Pieces<u8, Bytes, THREADS>;

  static KILN_DEVICE void put(Tile& to, int row, int column, kiln::Vector<T> eight) {
    if constexpr (kiln::kIsSame<typename Tile::Element, T>) {
      to.template as<kiln::Vector<T>>(row, column) = eight;
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) to.set(row, column + i, eight[i]);
    }
  }

  struct {
    kiln::Vector<u8> codes;
    S scales[kGroups];
    u32 zero;
  } pieces_[Own::kInAThread] = {};
};

#if KILN_SM >= 90
// The scales and zero points of one stage. Each line has those of the tile's rows in the order that w has
// them, so that it can be copied in pieces of 16 bytes.
class alignas(16) GroupScales {
 public:
  // By LOADERS threads, with cp.async.
  template <int LOADERS>
  KILN_DEVICE void load_scales(const TileOfW& from) {
    copy<LOADERS>(from, scales_, [&](u32 row, int column) { return from.scale(row, column); });
    if constexpr (ZEROS)
      copy<LOADERS>(from, zeros_, [&](u32 row, int column) { return from.zero(row, column); });
  }

  // By a whole warp. Whether MXFP4's scales are at most 1, as those of real checkpoints are.
  KILN_DEVICE bool are_all_small() const {
    u32 bits = 0;
#pragma unroll
    for (u32 first = 0; first < sizeof(scales_) / 16; first += 32) {
      const uint4 some = reinterpret_cast<const uint4*>(
          scales_)[min(first + kiln::lane_index(), u32{sizeof(scales_) / 16 - 1})];
      bits |= some.x | some.y | some.z | some.w;
    }
    return kiln::ballot((bits & 0x80808080) != 0) == 0;
  }

  // Of a row of the stage's tile, for the column `further` after the first of a panel.
  KILN_DEVICE S scale(int row, u32 panel, int further = 0) const {
    return scales_[panel / kSpan + further / kSpan][place_of(row)];
  }
  KILN_DEVICE u32 zero(int row, u32 panel, int further = 0) const {
    return ZEROS ? zeros_[panel / kSpan + further / kSpan][place_of(row)] : kiln::kUsualZeroPoint;
  }

  // By a whole warp, for 16 rows and 64 columns of the stage's tile. A lane has sixteen pairs of them in a
  // matrix instruction's left operand, and calls `take(i, word, pair)` with where each is packed.
  template <class Tile, class Take>
  static KILN_DEVICE void for_each_pair(const Tile& codes, int top, u32 panel, Take take) {
    const auto bytes = kiln::Matrices::load(kiln::shared_address(&codes) +
                                            kiln::mma::lane_offset<Tile::kRowBytes>(top, panel / 2));
#pragma unroll
    for (int i = 0; i < 16; ++i) take(i, bytes.words[i / 8 * 2 + i % 2], i / 2 % 4);
  }

  // It writes those sixteen pairs, as weights, to `pairs`.
  template <bool SMALL_SCALES = false, class Tile>
  KILN_DEVICE void decode(const Tile& codes, int top, u32 panel, u32* pairs) const {
    for_each_pair(codes, top, panel, [&](int i, u32 word, int pair) {
      const int row = top + kiln::mma::row(i % 2 * 2);
      pairs[i] = Decoder<SMALL_SCALES>(scale(row, panel, i / 2 * 8), zero(row, panel, i / 2 * 8))(word, pair);
    });
  }

 private:
  static constexpr bool kHasWholeSteps =
      (FIXED_K != kiln::kAnySize ? kiln::cdiv(FIXED_K, 64) : 1) * 64 % DEPTH == 0;
  // So many columns share a line. Those past the padding need lines of their own, whose scales are zero.
  static constexpr int kWidestSpan = kHasWholeSteps ? DEPTH : kiln::kPackedStep;
  static constexpr int kSpan = GROUP < kWidestSpan ? GROUP : kWidestSpan, kLines = DEPTH / kSpan;

  static KILN_DEVICE int place_of(u32 row) {
    if constexpr (gate == gate_interleaved) return 2 * column_of(row) + part_of(row);
    return PARTS * PART_ROWS >= TILE_N ? row : part_of(row) * kTileColumns + column_of(row);
  }

  template <int LOADERS, class Element, int WIDTH, class Address>
  static KILN_DEVICE void copy(const TileOfW& from, Element (&to)[kLines][WIDTH], Address address) {
    constexpr int kSize = 16 / sizeof(Element), kAcross = TILE_N / kSize;
#pragma unroll
    for (u32 first = 0; first < kLines * kAcross; first += LOADERS) {
      const u32 piece = first + threadIdx.x % LOADERS, line = piece / kAcross,
                place = piece % kAcross * kSize;
      const u32 row = gate == gate_halves
                          ? row_of_w(from.call, place / kTileColumns, from.origin.n + place % kTileColumns)
                          : row_of_w(from.call, 0, from.origin.n) + place;
      const bool exists =
          row < from.padded_n() && (kHasWholeSteps || from.k + line * kSpan < from.padded_k());
      if (kLines * kAcross % LOADERS == 0 || line < kLines)
        kiln::copy_async<16>(kiln::shared_address(&to[line][place]), address(row, line * kSpan),
                             exists ? 16 : 0);
    }
  }

  S scales_[kLines][TILE_N];
  u8 zeros_[kLines][ZEROS ? TILE_N : 1];
};
#endif
