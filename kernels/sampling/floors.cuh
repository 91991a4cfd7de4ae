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

constexpr int kMostSamples = 4;  // of a thread

// Four threads sample neighbouring slices, since memory is read 64 bytes at a time. The row has a stretch for
// each such group.
constexpr u32 kStretches = THREADS / 4;

// The largest of the first `count` values in this thread's slice of its stretch's tile `turn`.
template <class Row>
KILN_DEVICE u32 largest_of_sample(const Row& row, int turn, int count) {
  const u32 tiles = cdiv<u32>(row.size, kTileSize);
  const auto slice =
      row.load((static_cast<int>(u64{threadIdx.x / 4} * tiles / kStretches) + turn) * kTileSize);
  float largest = -infinity();
#pragma unroll
  for (int i = 0; i < kSliceSize; ++i) largest = i < count ? fmaxf(largest, slice[i]) : largest;
  return ordered_key(largest);
}

// For any k, and perhaps too high. It is selected among maxima, of which enough must reach it. Those are the
// segments' tops, of which `tops` is the span: as many as 1.3 k scattered tokens would touch. Where k would
// touch most segments, they are the maxima of smaller samples instead. The number of those that have
// one of the top k is binomial, and the floor allows for four deviations more. That may come to 1.7 k tokens
// with a sample a thread, so where the list has no room for those, more samples narrow the margin.
template <class Row>
KILN_DEVICE u32 guess_floor(const Row& row, const Summary& summary, KeyRange tops, u32 k,
                            Histogram<u32>& histogram) {
  const auto touched = [](float parts, float tokens_each) {
    return parts * (1.0f - fast_exp2(-kLog2E * tokens_each));
  };
  const u32 segments = row.segments;
  const bool samples = k > segments;
  u32 wanted = min(k, static_cast<u32>(touched(segments, __fdividef(1.3f * k, segments))) + 8);
  u32 sampled[kMostSamples] = {};
  if (samples) {
    const int each = clamp(row.size / static_cast<int>(k), 1, kSliceSize);
    const int turns = k > LIST_CAPACITY * 9 / 16 ? clamp<int>(segments / kStretches, 1, kMostSamples) : 1;
    const float maxima = turns * THREADS;
    const float mean = touched(maxima, -kLn2 * each * fast_log2(1.0f - fminf(__fdividef(k, row.size), 1.0f)));
    wanted = static_cast<u32>(mean + 4.0f * fast_sqrt(__fdividef(mean * (maxima - mean), maxima))) + 4;
#pragma unroll 1
    for (int turn = 0; turn < turns; ++turn) {
#pragma unroll
      for (int i = kMostSamples - 1; i > 0; --i) sampled[i] = sampled[i - 1];
      sampled[0] = largest_of_sample(row, turn, each);
    }
    tops = block_span<THREADS>(sampled);
  }
  const Cut<u32> cut = select_cut<THREADS>(histogram, tops, wanted, wanted + 8, [&](u32, auto visit) {
#pragma unroll
    for (const u32 key : sampled) {
      if (key != 0) visit(key, 1u);
    }
    block_for_each<THREADS>(samples ? 0 : segments, [&](int s) { visit(ordered_key(summary.top[s]), 1u); });
  });
  return cut.weight >= wanted ? max(cut.key, kLowestKey) : kLowestKey;
}

}  // namespace kiln::sampling
