// DISCO's contraction or its adjoint with plain multiply-adds. table.cuh has the algorithm.
//
// A block lists the runs of a few segments in shared memory, each with the slots whose taps are not all zero.
// A thread sums four columns of those slots for CHANNELS channels. It reads the rows through L1, one run
// ahead. For a heavy group, a block's waves share out the runs of one wave's columns.
#include "kiln/block.cuh"
#include "table.cuh"

constexpr int kWaves = THREADS / kiln::kWaveSize;

// For a place that is less than one turn past the row's end.
KILN_DEVICE u32 wrapped(const Call& call, u32 place) { return min(place, place - source_width(call)); }

struct alignas(16) Run {
  i64 row;  // from a channel's first
  u32 first;
  u32 slots;  // a bit for each that counts
  float4 taps[kSlots];
};

struct RunList {
  static constexpr int kRunsInASegment = kMostTaps / kRun;
  static constexpr int kSegments = 12;
  static_assert(kSegments * kRunsInASegment <= THREADS);

  // By the whole block, with a thread for each run. It waits for the last list's readers. Returns the new
  // length.
  KILN_DEVICE int fill(const Call& call, int first_segment, int end_segment) {
    const int number = first_segment + threadIdx.x / kRunsInASegment;
    const u32 within = threadIdx.x % kRunsInASegment;
    Segment segment{};
    if (number < min(first_segment + kSegments, end_segment)) segment = Segment::read(call, number);
    const bool exists = within < segment.runs;
    const kiln::Prefix<u32> place = kiln::block_prefix_sum<THREADS>(exists ? 1u : 0u);
    if (exists) write(call, segment, within, runs[place.before]);
    __syncthreads();
    return place.total;
  }

  static KILN_DEVICE void write(const Call& call, const Segment& segment, u32 within, Run& run) {
    kiln::Vector<T, kSlots> taps[kRun];
#pragma unroll
    for (int tap = 0; tap < kRun; ++tap)
      taps[tap] = kiln::Vector<T, kSlots>::load(segment.taps + (kRun * within + tap) * kSlots);
    u32 slots = 0;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const float4 four = run.taps[slot] = {taps[0][slot], taps[1][slot], taps[2][slot], taps[3][slot]};
      if (four.x != 0 || four.y != 0 || four.z != 0 || four.w != 0) slots |= 1 << slot;
    }
    run.row = source_of(call, 0).offset_of(segment.row);
    run.first = (segment.first + kRun * within) % source_width(call);
    run.slots = slots;
  }

  Run runs[kSegments * kRunsInASegment];
};

// What a thread reads for one run.
class Window {
 public:
  KILN_DEVICE Window(const Call& call, const T* const (&channels)[CHANNELS], u32 first_column,
                     const Run& run) {
    const u32 first = wrapped(call, source_step(call) * first_column + run.first);
#pragma unroll
    for (int channel = 0; channel < CHANNELS; ++channel) {
#pragma unroll
      for (u32 piece = 0; piece < kPieces; ++piece)
        pieces_[channel][piece] =
            load(call, channels[channel] + run.row, first, piece * (kIsDense ? 4 : source_step(call)));
    }
  }

  KILN_DEVICE float at(int channel, int column, int tap) const {
    const int place = column * (kIsDense ? kFixedSourceStep : 4) + tap;
    return pieces_[channel][place / 4][place % 4];
  }

 private:
  using Piece = kiln::Vector<T, 4>;
  static constexpr bool kIsDense =
      kFixedSourceStep != kiln::kAnySize && kFixedSourceStep < 4;  // the columns' reads overlap
  static constexpr u32 kPieces = kIsDense ? kFixedSourceStep + 1 : 4;

  static KILN_DEVICE Piece load(const Call& call, const T* row, u32 first, u32 further) {
    const auto place = [&](u32 i) {
      return columns_of(call) < 8 ? (first + further + i) % source_width(call)
                                  : wrapped(call, first + further + i);
    };
    if constexpr (ALIGNED_TO >= 4 && (kIsDense || kiln::kIsMultiple<kFixedSourceStep, 4>)) {
      return *reinterpret_cast<const Piece*>(row + (further == 0 ? first : place(0)));
    } else {
      const T elements[4] = {row[place(0)], row[place(1)], row[place(2)], row[place(3)]};
      return kiln::bit_cast<Piece>(elements);
    }
  }

  Piece pieces_[CHANNELS][kPieces];
};

class Sums {
 public:
  KILN_DEVICE void add(const Window& window, const Run& run) {
    const u32 slots = run.slots;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if ((slots >> slot & 1) == 0) continue;
      const float4 four = run.taps[slot];
      const float taps[kRun] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int tap = 0; tap < kRun; ++tap) {
#pragma unroll
        for (int i = 0; i < kInASlot; ++i)
          sums_[slot][i] = fmaf(taps[tap], window.at(i / 4, i % 4, tap), sums_[slot][i]);
      }
    }
  }

  // By the whole block. The first wave gets the totals.
  KILN_DEVICE void add_up_waves() {
    __shared__ float published[kInASlot][THREADS];
#pragma unroll
    for (auto& of_slot : sums_) {
#pragma unroll
      for (int i = 0; i < kInASlot; ++i) published[i][threadIdx.x] = of_slot[i];
      __syncthreads();
#pragma unroll 1
      for (int wave = 1; wave < kWaves && kiln::wave_index() == 0; ++wave) {
#pragma unroll
        for (int i = 0; i < kInASlot; ++i) of_slot[i] += published[i][wave * kiln::kWaveSize + threadIdx.x];
      }
      __syncthreads();
    }
  }

  KILN_DEVICE void store(const Results<Call>& results, int channel, u32 first_slot, u32 first_column) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; slot += 2) {
      results.store_pair<4>(first_slot + slot, first_column,
                            [&](int which, int column) { return sums_[slot + which][4 * channel + column]; });
    }
  }

 private:
  static constexpr int kInASlot = 4 * CHANNELS;

  float sums_[kSlots][kInASlot] = {};
};

extern "C" __global__ void disco_contract(const Call call) {
  const u32 channels = call.B * call.C, quads = cdiv<u32>(KILN_SIZE(FIXED_COLUMNS, call.nlon_out), 4);
  const u32 shares = cdiv<u32>(channels, CHANNELS) * quads;
  const Job job = Job::of_this_block(call, cdiv<u32>(shares, kiln::kWaveSize), cdiv<u32>(shares, THREADS));
  const u32 share =
      job.is_heavy ? job.tile * kiln::kWaveSize + kiln::lane_index() : job.tile * THREADS + threadIdx.x;
  const u32 first_channel = share / quads * CHANNELS, first_column = share % quads * 4;

  const T* sources[CHANNELS];
#pragma unroll
  for (int i = 0; i < CHANNELS; ++i) sources[i] = source_of(call, min(first_channel + i, channels - 1)).data;

  __shared__ RunList list;
  Sums sums;
  const int first_run = job.is_heavy ? kiln::wave_index() : 0, step = job.is_heavy ? kWaves : 1;
#pragma unroll 1
  for (int segment = job.first_segment; segment < job.end_segment; segment += RunList::kSegments) {
    const int runs = list.fill(call, segment, job.end_segment);
    if (first_run >= runs) continue;
    Window next(call, sources, first_column, list.runs[first_run]);
#pragma unroll 1
    for (int run = first_run; run < runs; run += step) {
      const Window window = next;
      next = {call, sources, first_column, list.runs[min(run + step, runs - 1)]};
      sums.add(window, list.runs[run]);
    }
  }

  if (job.is_heavy) sums.add_up_waves();
  if (job.is_heavy && kiln::wave_index() > 0) return;
#pragma unroll
  for (int i = 0; i < CHANNELS; ++i) {
    if (first_channel + i < channels) sums.store({call, first_channel + i}, i, job.first_slot, first_column);
  }
}
