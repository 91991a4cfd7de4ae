// The order in which a persistent kernel's blocks visit the tiles of a batch of matrices.
//
// Tiles are numbered down bands of BAND rows, a column at a time, so that those in flight together share few
// rows and columns and find them in L2. Every other band runs right to left, and starts where the last ended.
#pragma once

namespace kiln {

struct Tile {
  u32 batch;
  u32 row;
  u32 column;
};

template <u32 BAND>
struct TileOrder {
  u32 batches;
  u32 rows;
  u32 columns;

  KILN_DEVICE u32 count() const { return batches * rows * columns; }

  KILN_DEVICE Tile operator[](u32 number) const {
    const u32 batch = batches == 1 ? 0 : number / (rows * columns);
    number -= batch * rows * columns;
    const u32 band = number / columns / BAND;
    const u32 within = number - band * BAND * columns;
    const u32 height = min(BAND, rows - band * BAND);
    const u32 column = within / height;
    return {batch, band * BAND + within - column * height, band % 2 == 0 ? column : columns - 1 - column};
  }

  // Calls `visit` with the tiles of one of so many workers. There must be under 2^31 of each.
  template <class Visit>
  KILN_DEVICE void for_each(u32 worker, u32 workers, Visit visit) const {
#pragma unroll 1
    for (u32 number = worker; number < count(); number += workers) visit((*this)[number]);
  }
};

// AMD's MI300 and MI350 deal blocks in turn to DIES dies, each with its own L2. This renumbers the blocks so
// that a die has consecutive workers, and so neighbouring tiles.
template <u32 DIES>
KILN_DEVICE u32 worker_of_block(u32 block, u32 blocks) {
  const u32 die = block % DIES;
  return die * (blocks / DIES) + min(die, blocks % DIES) + block / DIES;
}

}  // namespace kiln
