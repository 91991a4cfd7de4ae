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
// each. A forward block goes on to the row's next tiles, whose copies then overlap its stores.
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

// An instruction has one part of a tile. A row's last tile may need fewer than the others.
constexpr int kPartColumns = 64;
constexpr int kParts = TILE / kPartColumns;
constexpr int kLastParts = (kColumns - 1) % TILE / kPartColumns + 1;
KILN_DEVICE bool is_short_tile(u32 first_column) {
  return kLastParts < kParts && first_column + TILE >= kColumns;
}

// The last column reads so far beyond the first.
constexpr u32 kLag = 7 * kSourceStep;

// Neighbouring stretches begin kSourceStep chunks apart, and an operand's rows can be 1, 2 or 4 apart. With a
// step of 3, chunks are dealt out to three planes. That is slower, since each sector is then fetched twice.
constexpr u32 kPlanes = kSourceStep == 3 ? 3 : 1;
constexpr u32 kPitch = kSourceStep / kPlanes;

// A round is one instruction for each plane.
constexpr u32 kRoundChunks = 2 * kPlanes;
constexpr u32 kMostChunks = cdiv(kMostTaps + kLag, kChunk* kRoundChunks) * kRoundChunks;

struct alignas(sizeof(uint4) * kPitch) Staged {
  uint4 rows[kChannels][kPlanes][kPitch * (TILE / kChunk - 1 + cdiv(kMostChunks, kSourceStep))];
  uint4 taps[kLag + kMostChunks * kChunk];  // after kLag zeros, and from the first chunk on
};

struct Stage {
  Staged segments[AT_ONCE];
  kiln::u8 chunks[4];  // that a stretch of each reads; 0 after the last segment
};

// The config adds 2 KB after these, since compute-sanitizer takes an operand's cores to lie apart.
extern __shared__ Stage all_stages[];

KILN_DEVICE u32 warpgroup() { return SPLITS == 1 ? 0 : kiln::shuffle(threadIdx.x / wgmma::kThreads, 0); }
KILN_DEVICE u32 member() { return SPLITS == 1 ? threadIdx.x : threadIdx.x % wgmma::kThreads; }

// A block's tiles, which are neighbours along a row.
struct Run {
  u32 first_channel;
  u32 first_column;
  u32 end_column;
};

// Goes through the job's segments once for each tile.
class Loader {
 public:
  KILN_DEVICE Loader(const Call& call, const Job& job, Run run)
      : call_(call),
        job_(job),
        run_(run),
        first_(job.first_segment),
        channels_(call, run.first_channel + first_own()) {
    fetch();
  }

  KILN_DEVICE void start_next(Stage& stage) {
    const u32 place = warp_ / (kTeam / 32) % AT_ONCE;
    u32 chunks = 0;
    if (has_segment()) {
      const Segment segment = Segment::of(call_, own_segment(), listed_);
      const u32 lead = segment.first % kChunk;
      chunks = cdiv(lead + kRun * segment.runs + kLag, kChunk);
      copy_rows(segment, chunks, stage.segments[place]);
      copy_taps(segment, kLag + lead, stage.segments[place]);
    }
    if (threadIdx.x % kTeam == 0) stage.chunks[place] = chunks;
    first_ += SPLITS * AT_ONCE;
    if (first_ >= job_.end_segment) first_ = job_.first_segment, run_.first_column += TILE;
    fetch();
  }

 private:
  static constexpr u32 kTeam = wgmma::kThreads / AT_ONCE;  // the threads that load one segment
  static constexpr u32 kOwnChannels = kChannels * 32 / kTeam;

  KILN_DEVICE u32 first_own() const { return warp_ % (kTeam / 32) * kOwnChannels; }

  // Not from warp_, or the compiler would move a fetched segment to uniform registers at once, and so wait
  // for it.
  KILN_DEVICE int own_segment() const { return first_ + threadIdx.x / kTeam; }
  KILN_DEVICE bool has_segment() const {
    return own_segment() < job_.end_segment && run_.first_column < run_.end_column;
  }

  // A step ahead, since the copies could not start without it.
  KILN_DEVICE void fetch() {
    if (has_segment()) listed_ = Segment::Listed::read(call_, own_segment());
  }

  // The team's warps share out the channels, and a lane copies one chunk of each.
  KILN_DEVICE void copy_rows(const Segment& segment, u32 chunks, Staged& staged) const {
    // A last instruction may take more chunks than it needs, and zeros would not hide a stale NaN in them.
    const u32 multiplied = cdiv(chunks, kRoundChunks) * kRoundChunks;
    const u32 first_chunk = run_.first_column / kChunk * kSourceStep + segment.first / kChunk;
    const u32 columns = is_short_tile(run_.first_column) ? kLastParts * kPartColumns : TILE;
    const i64 of_row = source_of(call_, 0).offset_of(segment.row);
#pragma unroll
    for (u32 first = 0; first < sizeof(staged.rows[0]) / sizeof(uint4); first += 32) {
      const u32 chunk = first + kiln::lane_index();
      const i64 offset = of_row + (first_chunk + chunk) % (kSourceWidth / kChunk) * kChunk;
      if (chunk >= kSourceStep * (columns / kChunk - 1) + multiplied) break;
      channels_.for_each(call_, offset, [&](u32 i, const T* from) {
        const u32 place =
            kiln::shared_address(&staged.rows[first_own() + i][chunk % kPlanes][chunk / kPlanes]);
        kiln::copy_async<16>(kiln::swizzled<sizeof(uint4) * kPitch>(0, place), from);
      });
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
  const Job& job_;
  Run run_;    // what is left of it
  int first_;  // of the segments that the block loads next
  u32 warp_ = kiln::uniform(kiln::wave_index());
  SourceChannels<kOwnChannels> channels_;
  Segment::Listed listed_ = {};
};

// Two chunks of a staged segment.
struct Operands {
  static constexpr u32 kOfRows = sizeof(uint4), kOfTaps = sizeof(uint4) * kChunk;  // a chunk's bytes

  static KILN_DEVICE Operands of(const Staged& staged) {
    return {wgmma::Cores(kiln::shared_address(staged.rows), kOfRows, sizeof(staged.rows[0]))
                .with_rows_of<kOfRows * kPitch>(),
            wgmma::Cores(kiln::shared_address(staged.taps), kPlanes * kOfTaps, sizeof(uint4) * kSourceStep)};
  }

  KILN_DEVICE Operands moved(u32 in_rows, u32 in_taps) const {
    return {rows.moved(in_rows), taps.moved(in_taps)};
  }
  KILN_DEVICE Operands after(u32 chunks) const { return moved(chunks / kPlanes * kOfRows, chunks * kOfTaps); }

  // For the last of a segment's chunks, with the next segment's first in place of the one that would follow
  // it.
  KILN_DEVICE Operands ending_in_next_segment(u32 chunks) const {
    return {rows.spread(sizeof(Staged) - chunks * kOfRows), taps.spread(sizeof(Staged) - chunks * kOfTaps)};
  }

  wgmma::Cores rows;
  wgmma::Cores taps;
};

class Accumulator {
 public:
  // An instruction takes two chunks, and most segments have three. So where two neighbours each have one to
  // spare, the first's last and the second's first share an instruction.
  template <int PARTS>
  KILN_DEVICE void start_adding(const Stage& stage) {
    // The reduction tells the compiler that a warp agrees, so that all that follows takes no thread's
    // registers.
    u32 counts = kiln::whole_wave(*reinterpret_cast<const u32*>(stage.chunks) & ~0u >> (32 - 8 * AT_ONCE),
                                  kiln::Max{});
    Operands first = Operands::of(stage.segments[0]);
    bool shares = false;
#pragma unroll 1
    for (; counts != 0; counts >>= 8, first = first.moved(sizeof(Staged), sizeof(Staged))) {
      const int begin = shares ? 1 : 0, chunks = counts & 0xff;
      shares = kSourceStep == 1 && !shares && (counts & 0x101) == 0x101;
      Operands at = first.after(begin);
#pragma unroll 1
      for (int left = chunks - begin - (shares ? 1 : 0); left > 0;
           left -= kRoundChunks, at = at.after(kRoundChunks))
        start_round<PARTS>(at);
      if (shares) start_round<PARTS>(at.ending_in_next_segment(chunks));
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
    const u32 warp = kiln::uniform(member() / 32), lane = kiln::lane_index();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 channel = first_channel + 2 * warp + half;
      if (channel >= call.B * call.C) return;
      Results(call, channel)
          .store_pair<kChunk, kParts, kPartColumns>(
              first_slot + lane % 4 * 2, first_column + kChunk * (lane / 4),
              [&](int which, int n) { return sums_[n / kChunk][4 * (7 - n % kChunk) + 2 * half + which]; });
    }
  }

 private:
  template <int PARTS>
  KILN_DEVICE void start_round(const Operands& at) {
    wgmma::fence();
#pragma unroll
    for (u32 plane = 0; plane < kPlanes; ++plane) {
#pragma unroll
      for (int part = 0; part < PARTS; ++part) {
        const Operands own =
            at.moved(plane * sizeof(Staged::rows[0][0]) + 8 * part * kPitch * Operands::kOfRows,
                     plane * Operands::kOfTaps);
        wgmma::multiply_add<T, 64>(own.rows, own.taps, sums_[part]);
      }
    }
    wgmma::commit();
  }

  float sums_[kParts][32] = {};
};

// A heavy group's blocks have one tile each, and the others have up to `run`.
extern "C" __global__ void disco_contract(const Call call, i64 run) {
  static_assert(sizeof(Stage) <= AT_ONCE * SEGMENT_BYTES);
  constexpr u32 kAcross = cdiv<u32>(kColumns, TILE);
  const u32 down = cdiv<u32>(call.B * call.C, kChannels), runs = cdiv<u32>(kAcross, run);
  const Job job = Job::of_this_block(call, down * kAcross, down * runs);
  const u32 across = job.is_heavy ? kAcross : runs, width = (job.is_heavy ? 1 : run) * TILE;
  const Run own{job.tile / across * kChannels, job.tile % across * width,
                min((job.tile % across + 1) * width, kColumns)};

  Stage* stages = all_stages + warpgroup() * STAGES;
  Loader loader(call, job, own);
  kiln::Pipeline<STAGES> pipeline;
#pragma unroll 1
  for (int stage = 0; stage < pipeline.kAhead; ++stage)
    loader.start_next(stages[pipeline.acquire()]), pipeline.commit();
#pragma unroll 1
  for (u32 column = own.first_column; column < own.end_column; column += TILE) {
    Accumulator sums;
    sums.await();
#pragma unroll 1
    for (int segment = job.first_segment; segment < job.end_segment; segment += SPLITS * AT_ONCE) {
      Stage& next = stages[pipeline.acquire()];
      pipeline.wait</*FOR_WGMMA=*/true>();
      // NOLINTNEXTLINE(bugprone-branch-clone): The two are the same if the last tile is not short.
      if (is_short_tile(column))
        sums.start_adding<kLastParts>(stages[pipeline.front()]);
      else
        sums.start_adding<kParts>(stages[pipeline.front()]);
      loader.start_next(next), pipeline.commit();
      sums.await();
      pipeline.release();
    }
    if constexpr (SPLITS > 1) sums.add_up_splits();
    if (warpgroup() == 0) sums.store(call, job.first_slot, own.first_channel, column);
    if (SPLITS > 1 || ADJOINT) break;
  }
}
