// DISCO's contraction or its adjoint on WGMMA. table.cuh has the algorithm.
//
// A block has 8 channels by TILE columns of one group. Eight columns read a stretch of a
// row through a Toeplitz matrix of taps, which is the same for the next eight. So one instruction takes
//
//     A: (8 channels x 8 stretches) x 16 longitudes        B: 16 longitudes x (8 columns x 8 slots)
//
// Neither is ever formed. Their 8 x 8 cores overlap in shared memory: A's are the source rows as they lie,
// and B's are the list of taps, each column starting one step on. Asynchronous copies bring AT_ONCE
// segments to each stage. Finding a segment takes more instructions than multiplying by it, so warps take one
// each.
//
// SPLITS warpgroups share out the segments, for calls with so few channels that the poles take longest.
#include "kiln/nvidia/wgmma.cuh"
#include "kiln/tile/pipeline.cuh"
#include "kiln/wave.cuh"
#include "table.cuh"

// The generic form does not have this kernel, whose stages depend on the sizes.
constexpr u32 kSourceStep = kFixedSourceStep;
constexpr u32 kColumns = FIXED_COLUMNS;
constexpr u32 kSourceWidth = FIXED_SOURCE_WIDTH;
namespace wgmma = kiln::wgmma;

constexpr u32 kChannels = 8;
constexpr u32 kChunk = 8;  // elements, in 16 bytes
constexpr int kParts = TILE / 64;

// The last column reads so far beyond the first.
constexpr u32 kLag = 7 * kSourceStep;
// A round is one instruction for each plane.
constexpr u32 kRoundTaps = 2 * kChunk * kSourceStep;
constexpr u32 kMostRounds = cdiv(kMostTaps + kLag, kRoundTaps);

// With a stride, a row's chunks are dealt out to as many planes, so that the stretches in each are
// neighbours.
struct Staged {
  uint4 rows[kChannels][kSourceStep][TILE / kChunk + 2 * kMostRounds - 1];
  uint4 taps[kLag + kMostRounds * kRoundTaps];  // after kLag zeros, and from the first chunk on
  u32 rounds;                                   // 0 after the last segment
};
using Stage = Staged[AT_ONCE];

// The config adds 2 KB after these, since compute-sanitizer takes an operand's cores to lie apart.
extern __shared__ Stage all_stages[];

KILN_DEVICE u32 warpgroup() { return SPLITS == 1 ? 0 : kiln::shuffle(threadIdx.x / wgmma::kThreads, 0); }
KILN_DEVICE u32 member() { return SPLITS == 1 ? threadIdx.x : threadIdx.x % wgmma::kThreads; }

class Loader {
 public:
  KILN_DEVICE Loader(const Call& call, const Job& job, u32 first_channel, u32 first_column)
      : call_(call),
        source_(source_of(
            call, min(first_channel + threadIdx.x % kChannels, static_cast<u32>(call.B * call.C) - 1))),
        first_chunk_(first_column / kChunk * kSourceStep),
        next_(job.first_segment + threadIdx.x / kTeam),
        end_(job.end_segment) {}

  KILN_DEVICE void start_next(Stage& stage) {
    Staged& staged = stage[member() / kTeam];
    u32 rounds = 0;
    if (next_ < end_) {
      const Segment segment = Segment::read(call_, next_);
      const u32 lead = segment.first % kChunk;
      rounds = cdiv(lead + kRun * segment.runs + kLag, kRoundTaps);
      copy_rows(segment, rounds, staged);
      copy_taps(segment, kLag + lead, staged);
      next_ += SPLITS * AT_ONCE;
    }
    if (threadIdx.x % kTeam == 0) staged.rounds = rounds;
  }

 private:
  static constexpr u32 kTeam = wgmma::kThreads / AT_ONCE;  // the threads that load one segment

  // The team's warps share out the channels. A lane knows where one begins, and copies one chunk of each.
  KILN_DEVICE void copy_rows(const Segment& segment, u32 rounds, Staged& staged) const {
    constexpr u32 kOwnChannels = kChannels * 32 / kTeam;
    const auto known = reinterpret_cast<kiln::u64>(source_.row(segment.row));
#pragma unroll
    for (u32 i = 0; i < kOwnChannels; ++i) {
      const u32 channel = threadIdx.x % kTeam / 32 * kOwnChannels + i;
      const auto* row = reinterpret_cast<const uint4*>(kiln::shuffle(known, channel));
#pragma unroll
      for (u32 first = 0; first < sizeof(staged.rows[0]) / sizeof(uint4); first += 32) {
        const u32 chunk = first + kiln::lane_index();
        const u32 in_row = (first_chunk_ + segment.first / kChunk + chunk) % (kSourceWidth / kChunk);
        if (chunk < kSourceStep * (TILE / kChunk + 2 * rounds - 1))
          kiln::copy_async<16>(
              kiln::shared_address(&staged.rows[channel][chunk % kSourceStep][chunk / kSourceStep]),
              row + in_row);
      }
    }
  }

  static KILN_DEVICE void copy_taps(const Segment& segment, u32 zeros, Staged& staged) {
#pragma unroll
    for (u32 first = 0; first < sizeof(staged.taps) / sizeof(uint4); first += kTeam) {
      const u32 place = first + threadIdx.x % kTeam;
      const bool exists = place - zeros < kRun * segment.runs;
      if (place < sizeof(staged.taps) / sizeof(uint4))
        kiln::copy_async<16>(kiln::shared_address(&staged.taps[place]),
                             segment.taps + (exists ? place - zeros : 0) * kSlots, exists ? 16 : 0);
    }
  }

  const Call& call_;
  decltype(source_of(call_, 0)) source_;
  u32 first_chunk_;
  int next_;
  int end_;
};

class Accumulator {
 public:
  KILN_DEVICE void start_adding(const Staged& stage) {
    const wgmma::Cores rows(kiln::shared_address(stage.rows), sizeof(uint4), sizeof(stage.rows[0]));
    const wgmma::Cores taps(kiln::shared_address(stage.taps), sizeof(uint4) * kChunk * kSourceStep,
                            sizeof(uint4) * kSourceStep);
    const u32 rounds = kiln::shuffle(stage.rounds, 0);  // tells the compiler that a warp agrees
#pragma unroll 1
    for (u32 round = 0; round < rounds; ++round) {
      wgmma::fence();
#pragma unroll
      for (u32 plane = 0; plane < kSourceStep; ++plane) {
#pragma unroll
        for (int part = 0; part < kParts; ++part) {
          wgmma::multiply_add<T, 64>(
              rows.moved(plane * sizeof(stage.rows[0][0]) + sizeof(uint4) * (8 * part + 2 * round)),
              taps.moved(sizeof(uint4) * (kChunk * plane + kRoundTaps * round)), sums_[part]);
        }
      }
      wgmma::commit();
    }
  }

  KILN_DEVICE void await() {
    wgmma::await<0>();
#pragma unroll
    for (auto& of_part : sums_) wgmma::fence_operands(of_part);
  }

  // By the whole block, which is done with its stages. The first warpgroup gets the totals.
  KILN_DEVICE void add_up_splits() {
    auto* published = reinterpret_cast<float(*)[kParts * 32][wgmma::kThreads]>(all_stages);
    const u32 own = warpgroup();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kParts * 32; ++i) {
      if (own > 0) published[own - 1][i][member()] = sums_[i / 32][i % 32];
    }
    __syncthreads();
#pragma unroll 1
    for (int other = 0; other < SPLITS - 1 && own == 0; ++other) {
#pragma unroll
      for (int i = 0; i < kParts * 32; ++i) sums_[i / 32][i % 32] += published[other][i][member()];
    }
  }

  // A thread has eight neighbouring columns, last first, of two slots in each of two channels.
  KILN_DEVICE void store(const Call& call, u32 first_slot, u32 first_channel, u32 first_column) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 row = wgmma::row(2 * half);
      if (first_channel + row / 8 >= call.B * call.C) return;
      const Results results(call, first_channel + row / 8);
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        results.store_pair<kChunk>(
            first_slot + wgmma::column(0), first_column + 64 * part + kChunk * (row % 8),
            [&](int which, int column) { return sums_[part][4 * (7 - column) + 2 * half + which]; });
      }
    }
  }

 private:
  float sums_[kParts][32] = {};
};

extern "C" __global__ void disco_contract(const Call call) {
  static_assert(sizeof(Staged) <= SEGMENT_BYTES);
  constexpr u32 kAcross = cdiv<u32>(kColumns, TILE);
  const u32 tiles = cdiv<u32>(call.B * call.C, kChannels) * kAcross;
  const Job job = Job::of_this_block(call, tiles, tiles);
  const u32 first_channel = job.tile / kAcross * kChannels, first_column = job.tile % kAcross * TILE;

  Stage* stages = all_stages + warpgroup() * STAGES;
  Loader loader(call, job, first_channel, first_column);
  kiln::Pipeline<STAGES> pipeline;
#pragma unroll 1
  for (int stage = 0; stage < pipeline.kAhead; ++stage)
    loader.start_next(stages[pipeline.acquire()]), pipeline.commit();
  Accumulator sums;
  sums.await();
#pragma unroll 1
  for (int segment = job.first_segment; segment < job.end_segment; segment += SPLITS * AT_ONCE) {
    Stage& next = stages[pipeline.acquire()];
    pipeline.wait</*FOR_WGMMA=*/true>();
#pragma unroll 1
    for (const Staged& staged : stages[pipeline.front()]) sums.start_adding(staged);
    loader.start_next(next), pipeline.commit();
    sums.await();
    pipeline.release();
  }
  if constexpr (SPLITS > 1) sums.add_up_splits();
  if (warpgroup() == 0) sums.store(call, job.first_slot, first_channel, first_column);
}
