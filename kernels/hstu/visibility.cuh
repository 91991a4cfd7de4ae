// Which tiles of columns a pass visits, and which pairs in them count.
#pragma once

#include "passes.cuh"

// The tiles that hold a visible pair for some of these rows, by their first columns. Among many targets, or
// far from the context, there is a gap in them.
class Sweep {
 public:
  template <class Pass>
  static KILN_DEVICE Sweep over(const Sequence& sequence, int first_row, int rows) {
    const int last_row = min(first_row + rows, sequence.length) - 1;
    if (last_row < first_row) return {{0, 0}, {0, 0}};
    const int last_seen = min(last_row, sequence.first_target() - 1);
    const int reach = max(last_seen >= first_row ? sequence.later_than(last_seen).end : 0, last_row + 1);
    if constexpr (Pass::kRowsAreKeys) {
      return {sequence.context_that_sees(first_row),
              {causal ? first_row : sequence.earlier_than(first_row).begin, reach}};
    } else {
      const Span of_first = sequence.keys_seen_by(first_row);
      return {{of_first.begin, max(of_first.end, sequence.keys_seen_by(last_row).end)},
              {first_row, causal ? last_row + 1 : reach}};
    }
  }

  KILN_DEVICE int after(int column) const {
    return column + TILE_N == gap_.begin ? gap_.end : column + TILE_N;
  }
  KILN_DEVICE bool spans(int column) const { return column >= begin && column < end; }

  int begin;
  int end;

 private:
  // `early` does not begin after `late`.
  KILN_DEVICE Sweep(Span early, Span late) {
    if (early.is_empty()) early = late;
    begin = early.begin & -TILE_N;
    end = max(early.end, late.end);
    gap_.begin = (early.end + TILE_N - 1) & -TILE_N;
    gap_.end = max(gap_.begin, late.begin & -TILE_N);
  }

  Span gap_;
};

// Which of a thread's pairs are visible. In most tiles all are, and that is all it finds out.
template <class Pass>
class Mask {
 public:
  KILN_DEVICE Mask(const Sequence& sequence, int first_row) {
    const int upper = first_row + Fragment::row(0);
    const int lower = first_row + Fragment::row(1);
    in_common_ = shared_by(partners(sequence, upper), partners(sequence, lower));
    mirrored_in_common_ = shared_by(mirrored_partners(sequence, upper), mirrored_partners(sequence, lower));
  }

  KILN_DEVICE void enter(const Sequence& sequence, int first_row, int first_column) {
    const auto leaves = [&](Span span) {
      return first_column < span.begin || first_column + TILE_N > span.end;
    };
    hides_any_ = __any_sync(0xffffffffu, leaves(in_common_) && (causal || leaves(mirrored_in_common_)));
    if (!hides_any_) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + Fragment::row(half);
      const Span others = partners(sequence, row);
      const Span context = Pass::kRowsAreKeys ? sequence.context_that_sees(row) : Span{0, 0};
      const Span itself = {row, min(row + 1, sequence.length)};
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        const int first = first_column + 32 * word;
        const u32 mirrored = causal ? 0 : bits_of(mirrored_partners(sequence, row), first);
        visible_[half][word] =
            (bits_of(others, first) | mirrored | bits_of(context, first) | bits_of(itself, first)) >>
            Fragment::column(0);
      }
    }
  }

  // Sets the hidden pairs' values to zero, whatever they were.
  KILN_DEVICE void apply(PairValues& values) const {
    if (!hides_any_) return;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      if ((visible_[Fragment::slot(i)][Fragment::step(i) / 32] >> Fragment::step(i) % 32 & 1) == 0)
        values[i] = 0;
    }
  }

 private:
  static constexpr int kWords = TILE_N / 32;

  static KILN_DEVICE Span partners(const Sequence& sequence, int row) {
    if (row >= sequence.length) return {0, 0};
    return Pass::kRowsAreKeys ? sequence.later_than(row) : sequence.keys_seen_by(row);
  }

  // Those on the row's other side, which count unless attention is causal.
  static KILN_DEVICE Span mirrored_partners(const Sequence& sequence, int row) {
    if (causal || row >= sequence.length) return {0, 0};
    return Pass::kRowsAreKeys ? sequence.earlier_than(row) : sequence.later_than(row);
  }

  static KILN_DEVICE Span shared_by(Span a, Span b) { return {max(a.begin, b.begin), min(a.end, b.end)}; }

  // Bit i says whether the span holds `first + i`.
  static KILN_DEVICE u32 bits_of(Span span, int first) {
    const auto from = [&](int token) { return static_cast<u32>(~u64{0} << clamp(token - first, 0, 32)); };
    return from(span.begin) & ~from(span.end);
  }

  Span in_common_;  // what both rows are paired with
  Span mirrored_in_common_;
  bool hides_any_ = false;
  u32 visible_[2][kWords];
};
