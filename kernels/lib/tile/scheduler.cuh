// Which block works on what. The grid is one-dimensional, and may have fewer blocks than there is work.
#pragma once

#include "kiln/math.cuh"
#include "kiln/tile_order.cuh"
#include "kiln/wave.cuh"

namespace kiln {

// The tiles of a batch of matrices, in the banded order of tile_order.cuh. BLOCKS neighbouring blocks get the
// same tiles. DIES is the number that an AMD GPU deals its blocks to.
template <u32 BAND, u32 BLOCKS = 1, u32 DIES = 1>
struct BandedScheduler : TileOrder<BAND> {
  static_assert(BAND >= 1 && BLOCKS >= 1 && DIES >= 1,
                "a band has rows, a tile has blocks, and a GPU has dies");

  KILN_DEVICE Tile first() const { return (*this)[worker()]; }

  template <class Visit>
  KILN_DEVICE void for_each(Visit visit) const {
    TileOrder<BAND>::for_each(worker(), gridDim.x / BLOCKS, visit);
  }

 private:
  static KILN_DEVICE u32 worker() { return worker_of_block<DIES>(blockIdx.x / BLOCKS, gridDim.x / BLOCKS); }
};

// Steps along K.
struct Steps {
  // One of SPLITS shares, which differ by at most one step.
  template <int SPLITS>
  KILN_DEVICE Steps split(int which) const {
    return {first + count() * which / SPLITS, first + count() * (which + 1) / SPLITS};
  }

  KILN_DEVICE int count() const { return end - first; }

  int first;
  int end;
};

struct RowRange {
  int first;
  int count;
};

struct GroupTile {
  u32 group;
  RowRange rows;
  u32 column;  // in tiles
};

// Groups of rows of different heights and one width, whose sizes the host need not know. No tile has rows of
// two groups. A group's tiles come in bands, and have heights that are as even as multiples of HEIGHT_STEP
// can be. Any 64 groups must have under 2^32 tiles.
template <int TILE_ROWS, u32 BAND = 8, u32 DIES = 1, int HEIGHT_STEP = TILE_ROWS>
struct GroupedScheduler {
  // By whole waves, whose lanes each ask `rows_of(group)` for the RowRange of another group.
  template <class RowsOf, class Visit>
  KILN_DEVICE void for_each(RowsOf rows_of, Visit visit) const {
    u32 next = worker_of_block<DIES>(blockIdx.x, gridDim.x);  // counted from the first of the lanes' groups
#pragma unroll 1
    for (int first = 0; first < groups; first += kWaveSize) {
      const RowRange own = first + lane_index() < groups ? rows_of(first + lane_index()) : RowRange{};
      const u32 end = wave_inclusive_sum(tiles_down(own) * columns), total = shuffle(end, kWaveSize - 1);
#pragma unroll 1
      for (; next < total; next += gridDim.x) {
        const int lane = first_lane(ballot(next < end));
        const RowRange rows{shuffle(own.first, lane), shuffle(own.count, lane)};
        visit(tile_of(first + lane, rows, next + tiles_down(rows) * columns - shuffle(end, lane)));
      }
      next -= total;
    }
  }

  int groups;
  u32 columns;  // of tiles

 private:
  static KILN_DEVICE u32 tiles_down(RowRange rows) { return cdiv<u32>(rows.count, TILE_ROWS); }

  KILN_DEVICE GroupTile tile_of(u32 group, RowRange rows, u32 number) const {
    const u32 down = tiles_down(rows);
    if (down == 1) return {group, rows, number};
    const Tile tile = TileOrder<BAND>{1, down, columns}[number];
    // The first tiles are one step higher than the others.
    const u32 steps = cdiv<u32>(rows.count, HEIGHT_STEP), each = steps / down, higher = steps - each * down;
    const int top = (tile.row * each + min(tile.row, higher)) * HEIGHT_STEP;
    const int height = (each + (tile.row < higher ? 1 : 0)) * HEIGHT_STEP;
    return {group, {rows.first + top, min(height, rows.count - top)}, tile.column};
  }
};

// A work queue, for jobs of uneven length. One thread calls `take`, which usually adds to a counter in global
// memory, and the whole block then works on the job. A Job has exists(), which is false after the last.
// `slot` is in shared memory.
template <class Job, class Take, class Work>
KILN_DEVICE void for_each_job(Job& slot, Take take, Work work) {
  while (true) {
    if (threadIdx.x == 0) slot = take();
    __syncthreads();
    if (!slot.exists()) return;
    work(slot);
    __syncthreads();
  }
}

}  // namespace kiln
