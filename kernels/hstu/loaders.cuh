// The loading half of the Hopper variant. Each operand has a ring of tiles in shared memory, and a warp that
// has TMA fill it. The first of those warps also takes jobs from the queue, and announces them in a ring of
// their own.
#pragma once

#include "kiln/nvidia/ring.cuh"
#include "kiln/nvidia/tma.cuh"
#include "operands.cuh"
#include "pairs.cuh"

constexpr int kConsumers = 2 * TILE_M;  // threads
constexpr int kRowSlots = JOBS_IN_FLIGHT * HEADS;
constexpr int kJobSlots = 2;

struct Maps {
  const kiln::TensorMap& row_features;
  const kiln::TensorMap& column_features;
  const kiln::TensorMap& column_payloads;
  const kiln::TensorMap* row_payloads = nullptr;  // for gradients
};

template <class Pass>
struct Shared {
  static constexpr int kLoaders = Pass::kSumsGradients ? 4 : 3;  // warps

  // By one thread, before the block synchronises.
  KILN_DEVICE void init() {
    for (kiln::Ring<RING>& ring : columns) ring.init(kConsumers / 32);
    for (kiln::Ring<kRowSlots>& ring : rows) ring.init(kConsumers / 32);
    for (kiln::Barrier& barrier : landed) barrier.init(1);
    announcements.init(kConsumers + 32 * kLoaders);
    kiln::Barrier::publish();
  }

  // By every consumer and loader. `work` also gets the number of jobs before its own.
  template <class Work>
  KILN_DEVICE void for_each_job(Work work) {
    for (u32 done = 0;; ++done) {
      done = kiln::shuffle(done, 0);  // so that what follows from it takes no thread's registers
      const auto at = kiln::RingCursor<kJobSlots>::after(done);
      announcements.await_full(at);
      if (!jobs[at.index].exists()) return;
      work(jobs[at.index], done);
      announcements.empty[at.index].arrive();
    }
  }

  enum Part { kFeatures, kPayloads };

  ColumnFeatures column_features[RING];
  ColumnPayloads column_payloads[RING];
  RowFeatures row_features[kRowSlots];
  OnlyIf<Pass::kSumsGradients, RowPayloads[kRowSlots]> row_payloads;
  OnlyIf<Pass::kSumsTables, Windows<kConsumers>> windows;
  Job jobs[kJobSlots];
  kiln::Ring<kJobSlots> announcements;
  kiln::Ring<RING> columns[2];
  kiln::Ring<kRowSlots> rows[2];
  kiln::Barrier landed[2];  // for tiles of columns that are not ready as they come
};

// One warp.
template <class Tile, int COUNT>
class Loader {
 public:
  KILN_DEVICE Loader(const kiln::TensorMap& map, Tile (&tiles)[COUNT], kiln::Ring<COUNT>& ring)
      : map_(map), tiles_(tiles), ring_(ring) {}

  KILN_DEVICE void load(int token, int head) {
    if (kiln::lane_index() == 0) start(token, head, ring_.full[at_.index]);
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
    kiln::publish_to_tma();
    __syncwarp();
    if (kiln::lane_index() == 0) ring_.full[at_.index].arrive();
    at_.advance();
  }

 private:
  KILN_DEVICE void start(u32 token, u32 head, kiln::Barrier& done) {
    ring_.await_empty(at_);
    done.arrive_expecting(sizeof(Tile::bytes));
#pragma unroll
    for (u32 panel = 0; panel < Tile::kPanels; ++panel) {
#pragma unroll
      for (u32 row = 0; row < Tile::kRows; row += BOX_ROWS) {
        map_.load<kiln::Reuse::kSome>({token + row, head, panel * Tile::kPanelWidth},
                                      kiln::shared_address(tiles_[at_.index].bytes[panel][row]), done);
      }
    }
  }

  const kiln::TensorMap& map_;
  Tile (&tiles_)[COUNT];
  kiln::Ring<COUNT>& ring_;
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
  shared.for_each_job([&](const Job& job, u32) {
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
  constexpr int kFeatures = Shared<Pass>::kFeatures, kPayloads = Shared<Pass>::kPayloads;
  const int warp = kiln::wave_index() % 4;
  if (warp == 0) {
    kiln::RingCursor<kJobSlots> next;
    const auto announce_job = [&] {
      if (kiln::lane_index() == 0) {
        shared.announcements.await_empty(next);
        shared.jobs[next.index] = workspace.take_job<Pass>();
        shared.announcements.full[next.index].arrive();
      }
      __syncwarp();
      next.advance();
    };
    Loader loader(maps.row_features, shared.row_features, shared.rows[kFeatures]);
    announce_job();
    shared.for_each_job([&](const Job& job, u32) { load_rows<Pass>(loader, job), announce_job(); });
  } else if (warp == 1) {
    load_columns<Pass, Pass::kSumsGradients>(
        Loader(maps.column_features, shared.column_features, shared.columns[kFeatures]), shared,
        shared.landed[kFeatures]);
  } else if (warp == 2) {
    load_columns<Pass, Pass::kSumsValues>(
        Loader(maps.column_payloads, shared.column_payloads, shared.columns[kPayloads]), shared,
        shared.landed[kPayloads]);
  } else if constexpr (Pass::kSumsGradients) {
    Loader loader(*maps.row_payloads, shared.row_payloads.only, shared.rows[kPayloads]);
    shared.for_each_job([&](const Job& job, u32) { load_rows<Pass>(loader, job); });
  }
}
