// A stable counting sort of (token, slot) pairs by expert, with each expert's run padded to whole blocks.
//
// Every thread block counts all the pairs, which spares a workspace and a second launch. It then knows where
// each run begins, and how much of it earlier thread blocks fill. It places its own share of the pairs a wave
// at a time, and writes its share of the padding.
#include "kiln/block.cuh"
#include "kiln/math.cuh"
#include "kiln/overlap.cuh"
#include "slots.cuh"

using namespace kiln;

constexpr int kExpertBits = 11;
constexpr int kMostExperts = 1 << kExpertBits;

struct Runs {
  u32 count[kMostExperts];
  u32 start[kMostExperts];
  u32 placed[kMostExperts];  // of the count, by earlier thread blocks and then by this one
  u32 number[kMostExperts];  // among the experts that are not masked
};

class Sorter {
 public:
  KILN_DEVICE Sorter(const Call& call, Runs& runs)
      : call_(call), runs_(runs), k_(static_cast<u32>(call.K)), tokens_(live_tokens(call)) {
    const u32 each = cdiv(pairs(), gridDim.x);
    begin_ = blockIdx.x * each;
    end_ = min(begin_ + each, pairs());
  }

  KILN_DEVICE void count() const {
    block_for_each<THREADS>(call_.experts, [&](int e) { runs_.count[e] = runs_.placed[e] = 0; });
    __syncthreads();
    if (call_.ids_stride == k_)
      count_pairs([](u32 pair) { return pair; });
    else
      count_pairs([&](u32 pair) { return place_of(pair); });
    __syncthreads();
    block_for_each<THREADS>(call_.experts, [&](int e) { runs_.count[e] += runs_.placed[e]; });
  }

  // Returns the padded length.
  KILN_DEVICE u32 lay_out_runs() const {
    u32 length = 0;
    u32 unmasked = 0;
#pragma unroll 1
    for (int first = 0; first < call_.experts; first += THREADS) {
      const int e = first + static_cast<int>(threadIdx.x);
      const bool is_here = e < call_.experts && is_unmasked(e);
      const Prefix<u32> lengths = block_prefix_sum<THREADS>(is_here ? padded(runs_.count[e]) : 0u);
      const Prefix<u32> numbers = block_prefix_sum<THREADS>(is_here ? 1u : 0u);
      runs_.count[e] = is_here ? runs_.count[e] : 0;
      runs_.start[e] = length + lengths.before;
      runs_.number[e] = unmasked + numbers.before;
      length += lengths.total;
      unmasked += numbers.total;
    }
    __syncthreads();
    return length;
  }

  KILN_DEVICE void place_pairs() const {
#pragma unroll 1
    for (u32 first = begin_; first < end_; first += THREADS) {
      const u32 pair = first + threadIdx.x;
      const int e = id_of(pair, end_);
      const bool is_placed = e != kSkipped && is_unmasked(e);
      const u64 alike = lanes_alike<kExpertBits + 1>(e);
      u32 before_wave = 0;
#pragma unroll 1
      for (int turn = 0; turn < THREADS / kWaveSize && first + turn * kWaveSize < end_; ++turn) {
        if (turn == wave_index() && is_placed && lane_index() == first_lane(alike))
          before_wave = atomicAdd(&runs_.placed[e], static_cast<u32>(__popcll(alike)));
        __syncthreads();
      }
      before_wave = shuffle(before_wave, first_lane(alike));
      if (is_placed) write(runs_.start[e] + before_wave + count_lower_lanes(alike), pair / k_, pair % k_);
    }
  }

  // A wave has an expert at a time.
  KILN_DEVICE void pad_runs() const {
    constexpr int kWaves = THREADS / kWaveSize;
    const u32 size = call_.block_size;
    for (int e = blockIdx.x * kWaves + wave_index(); e < call_.experts; e += gridDim.x * kWaves) {
      const u32 count = runs_.count[e];
      if (call_.offsets && lane_index() == 0) call_.offsets.set(e, runs_.start[e]);
      for (u32 i = count + lane_index(); i < padded(count); i += kWaveSize) pad(runs_.start[e] + i);
      for (u32 block = lane_index(); block < cdiv(count, size); block += kWaveSize)
        describe_block(runs_.start[e] / size + block, runs_.number[e], count - block * size);
    }
  }

  KILN_DEVICE void pad_tail(u32 length, u32 capacity) const {
    const u32 thread = blockIdx.x * THREADS + threadIdx.x;
    const u32 size = call_.block_size;
    for (u32 i = length + thread; i < capacity; i += gridDim.x * THREADS) pad(i);
    for (u32 block = length / size + thread; block < cdiv(capacity, size); block += gridDim.x * THREADS)
      describe_block(block, -1, 0);
    if (thread == 0) call_.totals.set(0, length), call_.totals.set(1, tokens_);
    if (thread == 0 && call_.offsets) call_.offsets.set(call_.experts, length);
  }

 private:
  KILN_DEVICE u32 pairs() const { return tokens_ * k_; }
  KILN_DEVICE u32 padded(u32 count) const { return cdiv<u32>(count, call_.block_size) * call_.block_size; }
  KILN_DEVICE bool is_unmasked(int e) const { return !call_.expert_mask || call_.expert_mask.at(e) != 0; }

  KILN_DEVICE i64 place_of(u32 pair) const { return pair / k_ * call_.ids_stride + pair % k_; }

  KILN_DEVICE int id_of(u32 pair, u32 end) const {
    return pair < end ? local_expert<MAPPED>(call_, call_.ids[place_of(pair)], call_.experts) : kSkipped;
  }

  // Those before this block's share go to `placed`, and the others to `count`. No load waits for another.
  template <class PlaceOf>
  KILN_DEVICE void count_pairs(PlaceOf place_of) const {
    constexpr int kInFlight = 16;
#pragma unroll 1
    for (u32 first = threadIdx.x; first < pairs(); first += kInFlight * THREADS) {
      IdType ids[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) ids[i] = call_.ids[place_of(min(first + i * THREADS, pairs() - 1))];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) ids[i] = local_expert<MAPPED>(call_, ids[i], call_.experts);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const u32 pair = first + i * THREADS;
        if (pair < pairs() && ids[i] != kSkipped)
          atomicAdd((pair < begin_ ? runs_.placed : runs_.count) + ids[i], 1u);
      }
    }
  }

  KILN_DEVICE void write(u32 place, u32 token, u32 slot) const {
    call_.entries.set(place, call_.layout == layout_packed ? slot << 24 | token : token * k_ + slot);
    if (call_.sorted_weights != nullptr)
      call_.sorted_weights[place] =
          call_.weights != nullptr ? static_cast<float>(call_.weights[token * call_.weights_stride + slot])
                                   : 1.0f;
  }

  KILN_DEVICE void pad(u32 place) const {
    const auto tokens = static_cast<u32>(call_.T);
    call_.entries.set(place, call_.layout == layout_packed ? k_ << 24 | tokens : tokens * k_);
    if (call_.sorted_weights != nullptr) call_.sorted_weights[place] = 0.0f;
  }

  KILN_DEVICE void describe_block(u32 block, int expert, u32 pairs_left) const {
    call_.block_experts.set(block, expert);
    if (call_.block_remaining) call_.block_remaining.set(block, pairs_left);
  }

  const Call& call_;
  Runs& runs_;
  u32 k_;
  u32 tokens_;
  u32 begin_;  // this thread block's share of the pairs
  u32 end_;
};

extern "C" __global__ void __launch_bounds__(THREADS) moe_sort(const Call call, i64 capacity) {
  __shared__ Runs runs;
  await_previous_kernel(call);
  const Sorter sorter(call, runs);
  sorter.count();
  const u32 length = sorter.lay_out_runs();
  sorter.place_pairs();
  sorter.pad_runs();
  sorter.pad_tail(length, static_cast<u32>(capacity));
}
