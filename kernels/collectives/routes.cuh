// Which ranks a token goes to, and tiles that cut across tokens.
#pragma once

#include "pieces.cuh"

constexpr int kMostTokens = 256;  // that a tile touches

// A bit for each rank that has one of that token's experts. An id that is no expert's counts for nothing.
KILN_DEVICE u32 ranks_for(const Call& call, i64 token) {
  u32 ranks = 0;
#pragma unroll 4
  for (int k = 0; k < call.K; ++k) {
    const int id = kiln::saturate_to_i32(call.ids.at(token, k));
    if (id >= 0 && id / call.experts_per_rank < call.W) ranks |= 1u << id / call.experts_per_rank;
  }
  return ranks;
}

// A tile of the tokens' pieces, where each token has `length` of them.
class TokenTile {
 public:
  static KILN_DEVICE int most_pieces(int room, int length) {
    return static_cast<int>(min(i64{room}, i64{kMostTokens - 1} * length));
  }

  KILN_DEVICE TokenTile(Tile tile, int length)
      : first_token(tile.first / length), length_(length), skipped_(tile.first - first_token * length) {}

  // These count from `first_token`.
  KILN_DEVICE int token_of(int i) const { return (skipped_ + i) / length_; }
  KILN_DEVICE int piece_of(int i) const { return (skipped_ + i) % length_; }

  i64 first_token;

 private:
  int length_;
  int skipped_;
};
