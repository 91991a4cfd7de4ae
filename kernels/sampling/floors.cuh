// Floors under a row's k-th largest key, from which up there are not many more than k tokens.
#pragma once

#include "kiln/select.cuh"
#include "summary.cuh"

namespace kiln::sampling {

// The span of the segments' tops that can be drawn. It is empty (low > high) if there are none.
KILN_DEVICE KeyRange span_of_tops(const Summary& summary, int segments) {
  KeyRange span{~0u, 0};
  block_for_each<THREADS>(segments, [&](int s) {
    const u32 key = ordered_key(summary.top[s]);
    if (can_be_drawn(summary.top[s])) span = {min(span.low, key), max(span.high, key)};
  });
  return block_span<THREADS>(span);
}

// The largest of the first `count` values in a slice of this thread's own. The slices are spread over the
// row, in fours, since memory is read 64 bytes at a time.
template <class Row>
KILN_DEVICE u32 largest_of_sample(const Row& row, int count) {
  const u32 tiles = cdiv<u32>(row.size, kTileSize);
  const auto slice = row.load(static_cast<int>(u64{threadIdx.x / 4} * tiles / (THREADS / 4)) * kTileSize);
  float largest = -infinity();
#pragma unroll
  for (int i = 0; i < kSliceSize; ++i) largest = i < count ? fmaxf(largest, slice[i]) : largest;
  return ordered_key(largest);
}

// For any k, and perhaps too high. It is selected among maxima, of which enough must reach it. Those are the
// segments' tops, of which `tops` is the span: as many as 1.3 k scattered tokens would touch. Where k would
// touch most segments, each thread has the maximum of a smaller sample instead. The number of those that have
// one of the top k is binomial, and the floor allows for four deviations more.
template <class Row>
KILN_DEVICE u32 guess_floor(const Row& row, const Summary& summary, KeyRange tops, u32 k,
                            Histogram<u32>& histogram) {
  const auto touched = [](float maxima, float tokens_each) {
    return maxima * (1.0f - fast_exp2(-kLog2E * tokens_each));
  };
  const u32 segments = row.segments;
  const bool samples = k > segments;
  u32 wanted = min(k, static_cast<u32>(touched(segments, __fdividef(1.3f * k, segments))) + 8);
  u32 sampled = 0;
  if (samples) {
    const int each = clamp(row.size / static_cast<int>(k), 1, kSliceSize);
    const float mean =
        touched(THREADS, -kLn2 * each * fast_log2(1.0f - fminf(__fdividef(k, row.size), 1.0f)));
    wanted = static_cast<u32>(mean + 4.0f * fast_sqrt(mean * (1.0f - mean / THREADS))) + 4;
    sampled = largest_of_sample(row, each);
    tops = block_span<THREADS>(KeyRange{sampled, sampled});
  }
  const Cut<u32> cut = select_cut<THREADS>(histogram, tops, wanted, wanted + 8, [&](u32, auto visit) {
    block_for_each<THREADS>(samples ? THREADS : segments,
                            [&](int s) { visit(samples ? sampled : ordered_key(summary.top[s]), 1u); });
  });
  return cut.weight >= wanted ? max(cut.key, kLowestKey) : kLowestKey;
}

}  // namespace kiln::sampling
