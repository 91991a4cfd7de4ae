// The loop over K that both Hopper kernels share.
//
// A ring of STAGES stages lies in shared memory. Each holds 128 bytes of K for a tile of a and one of w. A
// producer thread waits until a stage is `empty` and has TMA fill it; the consumers' warpgroups wait until it
// is `full`, multiply it with WGMMA, and hand it back. Block scales travel in the same stage, copied by one
// more warp.
//
// GROUP_M x GROUP_N blocks of a cluster have neighbouring tiles. Each loads its share of the tiles that it
// has in common with others, and multicasts it. So a stage is empty only when the whole group has done with
// it.
#pragma once

#include "call.cuh"
#include "kiln/nvidia/ring.cuh"
#include "kiln/nvidia/tma.cuh"
#include "kiln/nvidia/wgmma.cuh"
#include "kiln/overlap.cuh"
#include "kiln/team.cuh"

namespace wgmma = kiln::wgmma;
using Cluster = kiln::Team<true>;

constexpr int kGroup = GROUP_M * GROUP_N;
constexpr int kConsumerThreads = CONSUMERS * wgmma::kThreads;

// WGMMA's 64 rows are those of a, or if TRANSPOSED those of w. A warpgroup takes kSlabs such, across the
// tile.
constexpr int kWidth = TRANSPOSED ? TILE_M : TILE_N;
constexpr int kSlabs = (TRANSPOSED ? TILE_N : TILE_M) / (CONSUMERS * wgmma::kRows);
constexpr int kSumsASlab = kWidth / 2;

// So many rows of w are sure to have one block scale.
constexpr int kRowsAScale = TRANSPOSED ? wgmma::kRows : (TILE_N | kScaleBlock) & -(TILE_N | kScaleBlock);

constexpr kiln::Reuse kReuseOfW = STREAMS_W ? kiln::Reuse::kNone : kiln::Reuse::kSome;
constexpr int kStepsPrefetched = 2;  // more only compete with the loads themselves

struct alignas(1024) Stage {
  u8 a[TILE_M][wgmma::kRowBytes];
  u8 w[TILE_N][wgmma::kRowBytes];
};

struct Controls : kiln::Ring<STAGES> {
  struct alignas(8) Scales {
    float a[BLOCK_SCALED ? TILE_M : 1];
    float w[BLOCK_SCALED ? TILE_N / kRowsAScale : 1];
    // Every reader arrives here. Racecheck does not follow one lane's arrival at `empty` for its whole warp.
    kiln::Barrier used;
  };

  // By one thread, before the block and its group synchronise.
  KILN_DEVICE void init() {
    Ring::init(kGroup * kConsumerThreads / 32, BLOCK_SCALED ? 1 + 32 : 1);
    for (int i = 0; BLOCK_SCALED && i < STAGES; ++i) scales[i].used.init(kConsumerThreads);
    kiln::Barrier::publish();
  }

  Scales scales[STAGES];
};

using Cursor = Controls::Cursor;

// A tile, and the part of K that this block sums for it.
struct Job : Origin {
  int first_step;
  int end_step;
};

// This block's place in its group, which is numbered down M first.
struct Member {
  static KILN_DEVICE u32 rank() { return kGroup == 1 ? 0 : Cluster::rank() % kGroup; }
  static KILN_DEVICE u32 first() { return Cluster::rank() - rank(); }  // the group's, in the cluster
  static KILN_DEVICE u32 row() { return rank() % GROUP_M; }
  static KILN_DEVICE u32 column() { return rank() / GROUP_M; }

  // A bit for each block of the cluster that has the same tile of a, or of w.
  static KILN_DEVICE u32 sharers_of_a() {
    return ((1 << kGroup) - 1) / ((1 << GROUP_M) - 1) << (first() + row());
  }
  static KILN_DEVICE u32 sharers_of_w() { return ((1 << GROUP_M) - 1) << (first() + column() * GROUP_M); }

  // Of its part of the group's tile.
  static KILN_DEVICE Origin origin(kiln::Tile tile) {
    return {tile.batch, (tile.row * GROUP_M + row()) * TILE_M, (tile.column * GROUP_N + column()) * TILE_N};
  }
};

// One thread.
class Producer {
 public:
  KILN_DEVICE Producer(const Call& call, const kiln::TensorMap& a, const kiln::TensorMap& w, Stage* stages,
                       Controls& controls)
      : call_(call), a_(a), w_(w), stages_(stages), controls_(controls) {}

  // While the previous kernel finishes: weights are seldom its output, and take the longest to come.
  KILN_DEVICE void prefetch(const Job& job) const {
    a_.prefetch(), w_.prefetch();
#pragma unroll 1
    for (int step = job.first_step; step < min(job.first_step + kStepsPrefetched, job.end_step); ++step)
      w_.prefetch<kReuseOfW>(w_corner(job, step));
  }

  KILN_DEVICE void load(const Job& job) {
#pragma unroll 1
    for (int step = job.first_step; step < job.end_step; ++step, cursor_.advance()) {
      controls_.await_empty(cursor_);
      controls_.full[cursor_.index].arrive_expecting(sizeof(Stage));
      Stage& stage = stages_[cursor_.index];
      load_share<GROUP_M, kReuseOfW>(w_, w_corner(job, step), stage.w[w_share()], Member::sharers_of_w());
      load_share<GROUP_N, kiln::Reuse::kSome>(a_, a_corner(job, step), stage.a[a_share()],
                                              Member::sharers_of_a());
    }
  }

  // A block must not end while its group can still arrive at its barriers.
  KILN_DEVICE void drain() {
    for (int i = 0; i < STAGES; ++i, cursor_.advance()) controls_.await_empty(cursor_);
  }

 private:
  using Corner = kiln::TensorMap::Corner;

  // The first row of the tile that this block loads.
  static KILN_DEVICE u32 a_share() { return Member::column() * (TILE_M / GROUP_N); }
  static KILN_DEVICE u32 w_share() { return Member::row() * (TILE_N / GROUP_M); }

  // An operand that all batches share is mapped as one batch.
  KILN_DEVICE Corner a_corner(const Job& job, u32 step) const {
    return {call_.a_batch != 0 ? job.batch : 0, job.m + a_share(), step * DEPTH};
  }

  KILN_DEVICE Corner w_corner(const Job& job, u32 step) const {
    return {call_.w_batch != 0 ? job.batch : 0, job.n + w_share(), step * DEPTH};
  }

  template <int SHARERS, kiln::Reuse REUSE>
  KILN_DEVICE void load_share(const kiln::TensorMap& map, Corner corner, u8* to, u32 sharers) {
    kiln::Barrier& full = controls_.full[cursor_.index];
    if constexpr (SHARERS == 1)
      map.load<REUSE>(corner, kiln::shared_address(to), full);
    else
      map.multicast<REUSE>(corner, kiln::shared_address(to), full, sharers);
  }

  const Call& call_;
  const kiln::TensorMap& a_;
  const kiln::TensorMap& w_;
  Stage* stages_;
  Controls& controls_;
  Cursor cursor_;
};

// One warp. A step is one block of K, and leaves no time to work out addresses afresh.
KILN_DEVICE void load_block_scales(const Call& call, const Job& job, Controls& controls, Cursor& cursor) {
  const int lane = kiln::lane_index();
  const int rows = static_cast<int>(call.M - job.m);
  const float* a = a_block_scale(call, job.batch, job.m + lane, job.first_step);
  const float* w = w_block_scale(call, job.batch, job.n + lane * kRowsAScale, job.first_step);
#pragma unroll 1
  for (int step = job.first_step; step < job.end_step;
       ++step, cursor.advance(), a += call.a_scales_block, ++w) {
    Controls::Scales& scales = controls.scales[cursor.index];
    scales.used.await(cursor.lap ^ 1);
    const float* of_row = a;
#pragma unroll 4
    for (int first = 0; first < TILE_M; first += 32, of_row += 32 * call.a_scales_row) {
      if (first + lane < min(rows, TILE_M))
        kiln::copy_async<4>(kiln::shared_address(&scales.a[first + lane]), of_row);
    }
    if (lane < TILE_N / kRowsAScale) kiln::copy_async<4>(kiln::shared_address(&scales.w[lane]), w);
    controls.full[cursor.index].arrive_after_copies();
  }
}

// One warpgroup.
class Consumer {
 public:
  using Sums = Sum[kSlabs][kSumsASlab];

  // The shuffle tells the compiler that a warp agrees on its row, so that descriptors stay in uniform
  // registers.
  KILN_DEVICE Consumer(Stage* stages, Controls& controls)
      : first_row_(kiln::shuffle(threadIdx.x / wgmma::kThreads, 0) * kSlabs * wgmma::kRows),
        stages_(stages),
        controls_(controls) {}

  // In the tile, along WGMMA's rows.
  KILN_DEVICE int first_row(int slab) const { return first_row_ + slab * wgmma::kRows; }

  // Unless the sums are PROMOTED, which leaves a consumer no idle time, `meanwhile` is called with each
  // step's number while the tensor cores work on it.
  template <class Work>
  KILN_DEVICE void multiply(int steps, Sums& sums, Work meanwhile) {
#pragma unroll
    for (int i = 0; i < kSlabs * kSumsASlab; ++i) sums[i / kSumsASlab][i % kSumsASlab] = 0;
    if constexpr (PROMOTED)
      sum_outside_wgmma(steps, sums);
    else
      sum_inside_wgmma(steps, sums, meanwhile);
  }

 private:
  KILN_DEVICE void issue(int slab, Sum (&sums)[kSumsASlab], bool adds) const {
    const Stage& stage = stages_[cursor_.index];
    const wgmma::Operand rows(kiln::shared_address(TRANSPOSED ? stage.w[first_row_] : stage.a[first_row_]));
    const wgmma::Operand columns(kiln::shared_address(TRANSPOSED ? stage.a[0] : stage.w[0]));
#pragma unroll
    for (int byte = 0; byte < wgmma::kRowBytes; byte += wgmma::kStepBytes)
      wgmma::multiply<T, kWidth>(rows.moved(slab * wgmma::kRows, byte), columns.moved(0, byte), sums,
                                 adds || byte > 0);
  }

  KILN_DEVICE void hand_back(u32 stage) const {
    if (kiln::lane_index() >= kGroup) return;
    if constexpr (kGroup == 1)
      controls_.empty[stage].arrive();
    else
      controls_.empty[stage].arrive_in(Member::first() + kiln::lane_index());
  }

  // A stage is handed back once the next one's instructions are queued, so the tensor cores never wait.
  template <class Work>
  KILN_DEVICE void sum_inside_wgmma(int steps, Sums& sums, Work meanwhile) {
    u32 previous = 0;
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) wgmma::settle(sums[slab]);
#pragma unroll 1
    for (int step = 0; step < steps; ++step, cursor_.advance()) {
      controls_.await_full(cursor_);
      wgmma::begin();
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) issue(slab, sums[slab], true);
      wgmma::commit();
      wgmma::await<1>();
      if (step > 0) hand_back(previous);
      previous = cursor_.index;
      meanwhile(step);
    }
    wgmma::await<0>();
    hand_back(previous);
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) wgmma::settle(sums[slab]);
  }

  // The tensor cores keep too few bits of an 8-bit float's sum, so each step's is scaled and added in f32.
  // Meanwhile another warpgroup has them.
  KILN_DEVICE void sum_outside_wgmma(int steps, Sums& totals) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step, cursor_.advance()) {
      controls_.await_full(cursor_);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        Sum sums[kSumsASlab];
        wgmma::begin();
        issue(slab, sums, false);
        wgmma::commit();
        // The scales are read in the wait, unless they are so many that they would not fit in registers.
        float scales[kSumsASlab];
        if constexpr (!TRANSPOSED) read_scales(slab, scales);
        wgmma::await<0>();
        if constexpr (TRANSPOSED) read_scales(slab, scales);
        if (slab == kSlabs - 1) hand_back(cursor_.index);
        wgmma::settle(sums);
#pragma unroll
        for (int i = 0; i < kSumsASlab; ++i) totals[slab][i] += scales[i] * sums[i];
      }
    }
  }

  KILN_DEVICE void read_scales(int slab, float (&of_sums)[kSumsASlab]) const {
    const Controls::Scales& scales = controls_.scales[cursor_.index];
#pragma unroll
    for (int i = 0; i < kSumsASlab; ++i) {
      if constexpr (!BLOCK_SCALED)
        of_sums[i] = 1.0f;
      else if constexpr (TRANSPOSED)
        of_sums[i] = scales.a[wgmma::column(i)] * scales.w[first_row(slab) / kRowsAScale];
      else
        of_sums[i] = scales.a[first_row(slab) + wgmma::row(i)] * scales.w[i / 4 * 8 / kRowsAScale];
    }
    if (BLOCK_SCALED && slab == kSlabs - 1) controls_.scales[cursor_.index].used.arrive();
  }

  int first_row_;
  Stage* stages_;
  Controls& controls_;
  Cursor cursor_;
};
