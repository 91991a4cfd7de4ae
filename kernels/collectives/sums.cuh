// Adding up what the ranks have traded.
#pragma once

#include "channel.cuh"

// One piece from the inbox of each rank in a set, none of which is above MOST_RANKS - 1.
template <int MOST_RANKS>
struct Terms {
  // The fewer the ranks, the more pieces' loads there are registers for.
  static constexpr int kAtOnce = Heap::kMostRanks / MOST_RANKS;

  static KILN_DEVICE Terms of(const Channel& channel, int piece, u32 ranks) {
    Terms terms;
#pragma unroll
    for (int rank = 0; rank < MOST_RANKS; ++rank) {
      terms.of_ranks[rank] = Piece::of([](int) { return -0.0f; });  // which changes no sum's bits
      if ((ranks >> rank & 1) != 0) terms.of_ranks[rank] = channel.inbox(rank).load(piece);
    }
    return terms;
  }

  // Of a world that needs this many. The compiler is told that it has the first half.
  static KILN_DEVICE Terms of(const Channel& channel, int piece) {
    return of(channel, piece, ((1u << channel.world()) - 1) | ((1u << MOST_RANKS / 2) - 1));
  }

  // In rank order and in f32, and rounded once, so whoever does it gets the same bits.
  KILN_DEVICE Piece sum() const {
    return Piece::of([&](int i) {
      float total = of_ranks[0][i];
#pragma unroll
      for (int rank = 1; rank < MOST_RANKS; ++rank) total += of_ranks[rank][i];
      return total;
    });
  }

  Piece of_ranks[MOST_RANKS];
};

// Calls `use<Terms<N>>()` with the least N that holds the world.
template <class Use>
KILN_DEVICE void with_terms_for(int world, Use use) {
  if (world <= 2)
    use.template operator()<Terms<2>>();
  else if (world <= 4)
    use.template operator()<Terms<4>>();
  else
    use.template operator()<Terms<Heap::kMostRanks>>();
}

// The block puts in `sums` those of `count` pieces of the inboxes, from the `first` on.
template <class Sums>
KILN_DEVICE void add_up(const Channel& channel, int first, int count, Sums sums) {
  sums.for_pieces(count, [&](auto target) {
    with_terms_for(channel.world(), [&]<class Sized>() {
      Crew::whole_block().move<Sized::kAtOnce>(
          count, [&](int i) { return Sized::of(channel, first + i); },
          [&](int i, const Sized& terms) { target.store(i, terms.sum()); });
    });
  });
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
  add_up(channel, start, slices.length_of(channel.rank()), channel.outbox().from(start));
  return channel.exchange();
}
