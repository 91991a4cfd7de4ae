// How the blocks with one index, one on each rank, trade data: each writes its outbox, all meet at a barrier,
// and each reads the others'. A message of any length goes in such rounds.
//
// A block's two slots in the heap take turns as its outbox, so one barrier a round is enough. A slot is
// written again only after the next round's barrier, which no rank comes to before it has finished reading.
#pragma once

#include "kiln/heap.cuh"
#include "kiln/overlap.cuh"
#include "pieces.cuh"

enum class Collective : u8 {
  kAllReduce,
  kQuantized,
  kRmsnorm,
  kReduceScatter,
  kAllGather,
  kAllToAll,
  kDispatch,
  kCombine
};

// Stands for what all ranks must agree on, so that one which does not is found out.
template <class... Numbers>
KILN_DEVICE u32 digest_of(Numbers... numbers) {
  u64 digest = sizeof(T) + kIsSame<T, bf16>;
  ((digest = (digest * 0x9e3779b97f4a7c15ull >> 1) + static_cast<u64>(numbers)), ...);
  return static_cast<u32>(digest ^ digest >> 32);
}

// Part of a slot.
struct Box {
  KILN_DEVICE Piece load(int piece) const { return Piece::load(as<T>() + i64{piece} * Piece::kSize); }
  KILN_DEVICE void store(int piece, const Piece& values) const { as<Piece>()[piece] = values; }
  KILN_DEVICE Box from(int piece) const { return {bytes + piece * sizeof(Piece)}; }

  template <class Use>
  KILN_DEVICE void for_pieces(int, Use use) const {
    use(*this);
  }

  template <class Value>
  KILN_DEVICE Value* as() const {
    return reinterpret_cast<Value*>(bytes);
  }

  u8* bytes;
};

class Channel : public Heap {
 public:
  // `sizes` are whatever else the ranks must agree on.
  template <class... Sizes>
  KILN_DEVICE Channel(const Call& call, Collective collective, Sizes... sizes)
      : Heap(call.heap), slot_bytes_(call.slot_bytes), digest_(digest_of(collective, sizes...)) {}

  KILN_DEVICE int capacity() const { return slot_bytes_ / sizeof(Piece); }

  KILN_DEVICE Box outbox() const { return {reinterpret_cast<u8*>(&head_) + offset_of(barriers_ + 1)}; }

  // Ends a round. False if a rank has failed.
  KILN_DEVICE bool exchange() {
    if (!knows_bases_ && threadIdx.x < kMostRanks) bases()[threadIdx.x] = watched_;
    knows_bases_ = true;
    return barrier(digest_);
  }

  // What was that rank's outbox in the round that has just ended.
  KILN_DEVICE Box inbox(int rank) const { return {bases()[rank] + offset_of(barriers_)}; }

 private:
  // In shared memory, since a barrier empties the cache that would hold the head's.
  static KILN_DEVICE u8** bases() {
    __shared__ u8* of_ranks[kMostRanks];
    return of_ranks;
  }

  KILN_DEVICE i64 offset_of(u32 round) const {
    return heap_head::kBytes + i64{slot_bytes_} * (2 * blockIdx.x + round % 2);
  }

  int slot_bytes_;
  u32 digest_;
  bool knows_bases_ = false;
};
