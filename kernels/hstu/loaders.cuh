// The loading half of the Hopper variant. Each operand has a pipeline of its own, and a warp that has TMA
// fill it. The first of those warps also takes jobs from the queue, and posts them for the whole block.
#pragma once

#include "kiln/tile/job_ring.cuh"
#include "kiln/tile/tma.cuh"
#include "pairs.cuh"

constexpr int kConsumers = 2 * TILE_M;  // threads
constexpr int kRowSlots = JOBS_IN_FLIGHT * HEADS;

template <int COUNT>
using Pipeline = kiln::Pipeline<COUNT, kiln::Copy::kTma>;

struct Maps {
  const kiln::TensorMap& row_qk;
  const kiln::TensorMap& column_qk;
  const kiln::TensorMap& column_v;
  const kiln::TensorMap* row_v = nullptr;  // for gradients
};

template <class Pass>
struct Shared {
  static constexpr int kLoaders = Pass::kSumsGradients ? 4 : 3;  // warps

  // By one thread, before the block synchronises.
  KILN_DEVICE void init() {
    for (Pipeline<RING>& each : columns) each.init(kConsumers / 32);
    for (Pipeline<kRowSlots>& each : rows) each.init(kConsumers / 32);
    for (kiln::Barrier& barrier : landed) barrier.init(1);
    jobs.init(kConsumers + 32 * kLoaders);
    kiln::Barrier::publish();
  }

  enum Part { kQk, kV };

  ColumnQk column_qk[RING];
  ColumnV column_v[RING];
  RowQk row_qk[kRowSlots];
  OnlyIf<Pass::kSumsGradients, RowV[kRowSlots]> row_v;
  OnlyIf<Pass::kSumsTables, Windows<kConsumers>> windows;
  kiln::JobRing<Job> jobs;
  Pipeline<RING> columns[2];
  Pipeline<kRowSlots> rows[2];
  kiln::Barrier landed[2];  // for tiles of columns that are not ready as they come
};

// One warp.
template <class Tile, int COUNT>
class Loader {
 public:
  KILN_DEVICE Loader(const kiln::TensorMap& map, Tile (&tiles)[COUNT], Pipeline<COUNT>& pipeline)
      : map_(map), tiles_(tiles), pipeline_(pipeline) {}

  KILN_DEVICE void load(int token, int head) {
    if (kiln::lane_index() == 0) start(token, head, pipeline_.full(at_));
    __syncwarp();
    at_.advance();
  }

  // The rest of the tile belongs to other sequences, or to none. A weight of zero would not hide a NaN there.
  KILN_DEVICE void load_only(int rows, int token, int head, kiln::Barrier& landed) {
    if (kiln::lane_index() == 0) start(token, head, landed);
    __syncwarp();
    landed.await(landings_++ % 2);
#pragma unroll 1
    for (auto& panel : tiles_[at_.index].bytes) {
#pragma unroll 2
      for (int byte = rows * Tile::kRowBytes + 16 * kiln::lane_index(); byte < Tile::kPanelBytes;
           byte += 16 * 32)
        *reinterpret_cast<uint4*>(panel[0] + byte) = {};
    }
    kiln::fence_proxy_async();
    __syncwarp();
    if (kiln::lane_index() == 0) pipeline_.full(at_).arrive();
    at_.advance();
  }

 private:
  KILN_DEVICE void start(u32 token, u32 head, kiln::Barrier& done) {
    pipeline_.acquire(at_);
    done.arrive_expecting(sizeof(Tile::bytes));
    const auto coordinate = [&](u32 row, u32 column) { return kiln::Coordinate{token + row, head, column}; };
    kiln::tma_load<BOX_ROWS>(map_, coordinate, tiles_[at_.index], done);
  }

  const kiln::TensorMap& map_;
  Tile (&tiles_)[COUNT];
  Pipeline<COUNT>& pipeline_;
  kiln::RingCursor<COUNT> at_;
  u32 landings_ = 0;
};

template <class Pass, class RowLoader>
KILN_DEVICE void load_rows(RowLoader& loader, const Job& job) {
#pragma unroll 1
  for (int head = 0; head < HEADS; ++head)
    loader.load(Pass::Rows::start(job.sequence) + job.first_row, job.head + head);
}

// Only tiles that are multiplied by weights need their spare rows cleared: the mask sees to the others.
template <class Pass, bool IS_WEIGHTED, class ColumnLoader>
KILN_DEVICE void load_columns(ColumnLoader loader, Shared<Pass>& shared, kiln::Barrier& landed) {
  shared.jobs.for_each([&](const Job& job, u32) {
    const Sweep sweep = Sweep::over<Pass>(job.sequence, job.first_row, TILE_M);
#pragma unroll 1
    for (int column = sweep.begin; column < sweep.end; column = sweep.after(column)) {
      const int token = Pass::Columns::start(job.sequence) + column;
      const int left = job.sequence.length - column;
#pragma unroll 1
      for (int head = job.head; head < job.head + HEADS; ++head) {
        if (IS_WEIGHTED && left < TILE_N)
          loader.load_only(left, token, head, landed);
        else
          loader.load(token, head);
      }
    }
  });
}

template <class Pass>
KILN_DEVICE void run_loaders(const Workspace& workspace, const Maps& maps, Shared<Pass>& shared) {
  constexpr int kQk = Shared<Pass>::kQk, kV = Shared<Pass>::kV;
  const int warp = kiln::wave_index() % 4;
  if (warp == 0) {
    const auto post = [&](u32 number) {
      shared.jobs.post(number, [&] { return workspace.take_job<Pass>(); });
    };
    Loader loader(maps.row_qk, shared.row_qk, shared.rows[kQk]);
    post(0);
    shared.jobs.for_each([&](const Job& job, u32 done) { load_rows<Pass>(loader, job), post(done + 1); });
  } else if (warp == 1) {
    load_columns<Pass, Pass::kSumsGradients>(Loader(maps.column_qk, shared.column_qk, shared.columns[kQk]),
                                             shared, shared.landed[kQk]);
  } else if (warp == 2) {
    load_columns<Pass, Pass::kSumsValues>(Loader(maps.column_v, shared.column_v, shared.columns[kV]), shared,
                                          shared.landed[kV]);
  } else if constexpr (Pass::kSumsGradients) {
    Loader loader(*maps.row_v, shared.row_v.only, shared.rows[kV]);
    shared.jobs.for_each([&](const Job& job, u32) { load_rows<Pass>(loader, job); });
  }
}
