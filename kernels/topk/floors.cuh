// Two ways to a floor, from which up a row has at least k entries and not many more.
#pragma once

#include "kiln/select.cuh"
#include "row.cuh"

namespace kiln::topk {

using Counts = Histogram<u32, HISTOGRAM_BITS>;

// Radix selection: sure, but it takes a pass over the row for each digit. From the floor up to the end of
// `range` there are from `wanted` to `tolerated` entries.
KILN_DEVICE Entry select_floor(const Row& row, Range<Entry> range, u32 wanted, u32 tolerated,
                               Counts& counts) {
  const auto for_each = [&](Entry low, auto visit) {
    row.for_each_batch(
        low, [&](Row::Hits hits) { row.for_each(hits, [&](Entry entry, int) { visit(entry, 1u); }); });
  };
  return select_cut<THREADS>(counts, range, wanted, tolerated, for_each).key;
}

// The largest of `count` entries: whole batches, or part of one piece. The pieces are spread over the row.
// Four lanes' are neighbours, since memory is read 64 bytes at a time.
KILN_DEVICE Entry largest_of_sample(const Row& row, int count) {
  constexpr int kWidth = Row::Columns::kWidth;
  const u32 stretch =
      row.columns().piece_count() / cdiv<u32>(count, kWidth);  // each has a piece of every thread's
  const int stride = static_cast<int>(stretch) * kWidth;
  const int first = row.columns().start_of(threadIdx.x / 4 * (stretch / (THREADS / 4)) + threadIdx.x % 4);
  Keys::Rank best = row.keys().rank(row.keys().worst());
  int place = first;
#pragma unroll 1
  for (int done = 0; done < count; done += Row::kBatch) {
    Row::Columns::Batch batch;
    batch.start = first + done / kWidth * stride;
    row.columns().load(batch, count - done >= Row::kBatch ? stride : 0);
    int index = -1;
#pragma unroll
    for (int i = 0; i < Row::kBatch; ++i) {
      const Keys::Rank rank = row.keys().rank(batch.at(i));
      if (i < count && rank > best) best = rank, index = i;
    }
    if (index >= 0) place = batch.start + index / kWidth * stride + index % kWidth;
  }
  return max(row.entry_at(place), kLeastEntry);
}

// A guess, for a row of over 2 k entries and over THREADS. Each thread's sample has one of the top k with a
// known chance, so the number of threads that do is binomial. The floor allows for over four deviations more,
// unless it would then be likely to give more than `capacity` entries.
KILN_DEVICE Entry guess_floor(const Row& row, u32 k, u32 capacity, Counts& counts) {
  // A large k leaves less room for error, and takes a sixteenth of the row.
  const u32 ample = max(k > THREADS ? row.size() / (16 * THREADS) : 0, int{Row::kBatch});
  u32 each = min(row.size() / max(2 * k, u32{THREADS}), ample);
  each = each >= Row::kBatch ? each / Row::kBatch * Row::kBatch : min(each, u32{Row::Columns::kWidth});
  const Entry mine = largest_of_sample(row, static_cast<int>(each));

  const auto threads_among = [&](float top) {
    return THREADS * (1.0f - fast_exp2(__fdividef(-kLog2E * each * top, row.size())));
  };
  const float mean = threads_among(k);
  const float safe = mean + 4.2f * sqrtf(mean * (1.0f - mean / THREADS)) + 5.0f;
  const auto wanted = static_cast<u32>(fminf(safe, fmaxf(threads_among(0.8f * capacity), mean + 5.0f)));
  const auto for_each = [&](Entry, auto visit) { visit(mine, 1u); };
  return select_cut<THREADS>(counts, block_span<THREADS>(Range<Entry>{mine, mine}), wanted,
                             wanted + 2 + wanted / 32, for_each)
      .key;
}

}  // namespace kiln::topk
