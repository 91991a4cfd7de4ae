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

// The largest of `count` entries, from pieces that are spread over the row. Four lanes' are neighbours, since
// memory is read 64 bytes at a time.
KILN_DEVICE Entry largest_of_sample(const Row& row, int count) {
  constexpr int kWidth = Row::Columns::kWidth;
  const int pieces_each = cdiv(count, kWidth);
  const float spacing = __fdividef(row.columns().piece_count(), THREADS * pieces_each);
  Row::Columns::Piece pieces[DEPTH];
  int starts[DEPTH];
#pragma unroll
  for (int d = 0; d < DEPTH; ++d) {
    const int piece = 4 * static_cast<int>((d * THREADS + threadIdx.x) / 4 * spacing) + threadIdx.x % 4;
    starts[d] = d < pieces_each ? row.columns().start_of(piece) : row.size();
    pieces[d] = row.columns().load(starts[d]);
  }
  Keys::Rank best = row.keys().rank(row.keys().worst());
  int place = starts[0];
#pragma unroll
  for (int i = 0; i < Row::kBatch; ++i) {
    const Keys::Rank rank = row.keys().rank(pieces[i / kWidth].at(i % kWidth));
    if (i < count && rank > best) best = rank, place = starts[i / kWidth] + i % kWidth;
  }
  return max(row.entry_at(place), kLeastEntry);
}

// A guess, for a row of over 2 k entries and over THREADS. Each thread's sample has one of the top k with a
// known chance, so the number of threads that do is binomial. The floor allows for 3.5 deviations more, and
// is too high for about one shuffled row in 5000.
KILN_DEVICE Entry guess_floor(const Row& row, u32 k, Counts& counts) {
  const int each = min(static_cast<int>(row.size() / max(2 * k, u32{THREADS})), int{Row::kBatch});
  const Entry mine = largest_of_sample(row, each);
  const float chance = 1.0f - fast_exp2(__fdividef(-kLog2E * each * k, row.size()));
  const auto wanted =
      static_cast<u32>(THREADS * chance + 3.5f * sqrtf(THREADS * chance * (1.0f - chance))) + 3;
  return select_cut<THREADS>(counts, block_span<THREADS>(Range<Entry>{mine, mine}), wanted,
                             wanted + 2 + wanted / 32, [&](Entry, auto visit) { visit(mine, 1u); })
      .key;
}

}  // namespace kiln::topk
