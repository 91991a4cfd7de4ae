// Adding up what the ranks have traded.
#pragma once

#include "channel.cuh"

// That piece of the inboxes of the ranks in a set. They are added in rank order and in f32, and rounded
// once, so whoever does it gets the same bits.
KILN_DEVICE Piece sum_of(const Channel& channel, int piece, u32 ranks) {
  Piece terms[Heap::kMostRanks] = {};
#pragma unroll
  for (int rank = 0; rank < Heap::kMostRanks; ++rank) {
    if ((ranks >> rank & 1) != 0) terms[rank] = channel.inbox(rank).load(piece);
  }
  float sums[Piece::kSize];
#pragma unroll
  for (float& sum : sums) sum = -0.0f;
#pragma unroll
  for (int rank = 0; rank < Heap::kMostRanks; ++rank) {
    if ((ranks >> rank & 1) == 0) continue;
#pragma unroll
    for (int i = 0; i < Piece::kSize; ++i) sums[i] += terms[rank][i];
  }
  return Piece::of([&](int i) { return sums[i]; });
}

KILN_DEVICE Piece sum_of(const Channel& channel, int piece) {
  return sum_of(channel, piece, (1u << channel.world()) - 1);
}

// In two shots, each rank adds up one slice of a tile, for all to gather.
class Slices {
 public:
  KILN_DEVICE Slices(int count, int world)
      : count_(count), length_(cdiv(count, world)), inverse_(1.0f / length_) {}

  // Exact, since a slot has at most 2^20 pieces.
  KILN_DEVICE int owner_of(int i) const { return static_cast<int>((i + 0.5f) * inverse_); }
  KILN_DEVICE int start_of(int rank) const { return rank * length_; }
  KILN_DEVICE int length_of(int rank) const { return clamp(count_ - start_of(rank), 0, length_); }

 private:
  int count_;
  int length_;
  float inverse_;
};

// Afterwards each piece's sum is at its own place in its owner's inbox.
KILN_DEVICE bool exchange_sums(Channel& channel, const Slices& slices) {
  const int start = slices.start_of(channel.rank());
  Crew::whole_block().move<1>(
      slices.length_of(channel.rank()), [&](int i) { return sum_of(channel, start + i); },
      [&](int i, const Piece& sum) { channel.outbox().store(start + i, sum); });
  return channel.exchange();
}
