// Which block works on what. The grid is one-dimensional, and may have fewer blocks than there is work.
#pragma once

#include "kiln/math.cuh"
#include "kiln/tile_order.cuh"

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

// Matrices of different heights and one width, which lie one below another. Group g has the rows from
// offsets[g] up to offsets[g + 1]; those are on the device, so the host need not know them. No tile has rows
// of two groups.
template <int TILE_ROWS>
struct GroupedScheduler {
  struct GroupTile {
    int group;
    int first_row;  // in the whole
    int rows;       // at most TILE_ROWS
    int column;     // in tiles
  };

  template <class Visit>
  KILN_DEVICE void for_each(Visit visit) const {
    int next = blockIdx.x;  // this block's next tile, counted from the start of the group
#pragma unroll 1
    for (int group = 0; group < groups; ++group) {
      const int begin = offsets[group], end = max(offsets[group + 1], begin),
                down = cdiv(end - begin, TILE_ROWS);
#pragma unroll 1
      for (; next < down * columns; next += gridDim.x) {
        const int first_row = begin + next % down * TILE_ROWS;
        visit(GroupTile{group, first_row, min(end - first_row, TILE_ROWS), next / down});
      }
      next -= down * columns;
    }
  }

  const int* offsets;
  int groups;
  int columns;  // of tiles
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
