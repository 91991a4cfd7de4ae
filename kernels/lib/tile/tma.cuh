// Tiles by TMA (sm_90): a pipeline between a producer thread and consumer warps, and loads that a cluster can
// share.
#pragma once

#include "kiln/nvidia/ring.cuh"
#include "kiln/team.cuh"
#include "kiln/tile/pipeline.cuh"
#include "kiln/tile/shared.cuh"
#include "kiln/tile_order.cuh"

namespace kiln {

// It lies in shared memory. Each party keeps its own State, and advances that after each stage.
template <int STAGES>
class Pipeline<STAGES, Copy::kTma, 0> {
 public:
  using State = RingCursor<STAGES>;

  // By one thread, before Barrier::publish() and a barrier. Count the warps of every block that shares the
  // loads.
  KILN_DEVICE void init(u32 consumer_warps, u32 producers = 1) { ring_.init(consumer_warps, producers); }

  KILN_DEVICE void acquire(State at) const { ring_.await_empty(at); }

  // The stage is full once so many bytes have arrived. Its loads report to the barrier that is returned.
  KILN_DEVICE Barrier& commit(State at, u32 bytes) {
    full(at).arrive_expecting(bytes);
    return full(at);
  }

  // For a producer that fills the stage in some other way, and arrives there itself.
  KILN_DEVICE Barrier& full(State at) { return ring_.full[at.index]; }

  // Likewise for consumers that each arrive there themselves.
  KILN_DEVICE Barrier& empty(State at) { return ring_.empty[at.index]; }

  KILN_DEVICE void wait(State at) const { ring_.await_full(at); }

  // By a whole warp. Where BLOCKS blocks share the loads, from `first_rank` in the cluster on, each is told.
  template <int BLOCKS = 1>
  KILN_DEVICE void release(u32 stage, [[maybe_unused]] u32 first_rank = 0) {
    if (lane_index() >= BLOCKS) return;
    if constexpr (BLOCKS == 1)
      ring_.empty[stage].arrive();
    else
      ring_.empty[stage].arrive_in(first_rank + lane_index());
  }

  // A block must not end while others can still release its stages.
  KILN_DEVICE void drain(State at) const {
    for (int i = 0; i < STAGES; ++i, at.advance()) acquire(at);
  }

 private:
  Ring<STAGES> ring_;
};

// By one thread. The map's box is BOX_ROWS by a panel's width, and `coordinate(row, column)` says where each
// begins.
template <int BOX_ROWS, Reuse REUSE = Reuse::kSome, class Tile, class CoordinateOf>
KILN_DEVICE void tma_load(const TensorMap& map, CoordinateOf coordinate, Tile& to, Barrier& done) {
  static_assert(BOX_ROWS % 8 == 0 && Tile::kRows % BOX_ROWS == 0,
                "a tile is a whole number of boxes, whose rows come in eights");
#pragma unroll
  for (u32 panel = 0; panel < Tile::kPanels; ++panel) {
#pragma unroll
    for (u32 row = 0; row < Tile::kRows; row += BOX_ROWS)
      map.load<REUSE>(coordinate(row, panel * Tile::kPanelWidth), shared_address(to.bytes[panel][row]), done);
  }
}

// For a map whose last two axes are the tile's, and whose box has all of its rows.
template <Reuse REUSE = Reuse::kSome, class Tile>
KILN_DEVICE void tma_load(const TensorMap& map, Coordinate at, Tile& to, Barrier& done) {
  const auto coordinate = [&](u32, u32 column) { return Coordinate{at.batch, at.row, at.column + column}; };
  tma_load<Tile::kRows, REUSE>(map, coordinate, to, done);
}

// BLOCKS blocks of a cluster that want the same tile. Each loads a share of its rows for all of them, so the
// map's box has only so many.
template <int BLOCKS>
struct Multicast {
  template <class Tile>
  KILN_DEVICE u32 first_row() const {
    static_assert(Tile::kRows % (8 * BLOCKS) == 0, "each block's share is whole eights of rows");
    return index * (Tile::kRows / BLOCKS);
  }

  // By one thread of each block. `at` is the whole tile's, and ROW_STEP is the map's.
  template <Reuse REUSE = Reuse::kSome, int ROW_STEP = 1, class Tile>
  KILN_DEVICE void load(const TensorMap& map, Coordinate at, Tile& to, Barrier& done) const {
    at.row += ROW_STEP * first_row<Tile>();
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel, at.column += Tile::kPanelWidth) {
      const u32 address = shared_address(to.bytes[panel][first_row<Tile>()]);
      if constexpr (BLOCKS == 1)
        map.load<REUSE>(at, address, done);
      else
        map.multicast<REUSE>(at, address, done, ranks);
    }
  }

  u32 index;  // this block's, among them
  u32 ranks;  // a bit for each
};

// DOWN x ACROSS neighbouring blocks of a cluster, numbered downwards first, which have neighbouring tiles of
// a product. A cluster may hold several such groups.
template <int DOWN, int ACROSS>
struct BlockGroup {
  static constexpr int kBlocks = DOWN * ACROSS;

  static KILN_DEVICE u32 rank() { return kBlocks == 1 ? 0 : Team<true>::rank() % kBlocks; }
  static KILN_DEVICE u32 first_rank() { return Team<true>::rank() - rank(); }
  static KILN_DEVICE u32 row() { return rank() % DOWN; }
  static KILN_DEVICE u32 column() { return rank() / DOWN; }

  // This block's part of the group's tile.
  static KILN_DEVICE Tile own(Tile of_group) {
    return {of_group.batch, of_group.row * DOWN + row(), of_group.column * ACROSS + column()};
  }

  // The blocks in this one's row share the left operand, and those in its column the right.
  static KILN_DEVICE Multicast<ACROSS> left() {
    return {column(), ((1u << kBlocks) - 1) / ((1u << DOWN) - 1) << (first_rank() + row())};
  }
  static KILN_DEVICE Multicast<DOWN> right() {
    return {row(), ((1u << DOWN) - 1) << (first_rank() + column() * DOWN)};
  }
};

}  // namespace kiln
