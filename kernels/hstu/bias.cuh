// The time and position bias of a thread's pairs, and the tables' gradients. Both are done once for HEADS
// heads. Tables hold halved weights, since the activation takes half the score.
#pragma once

#include "buckets.cuh"
#include "context.cuh"
#include "kiln/scatter.cuh"

// Ends the usual one of two branches. Otherwise the compiler merges their last steps, which costs a register
// a pair and the loads' constant offsets.
KILN_DEVICE void finish_in_this_branch([[maybe_unused]] PairValues& values) {
#if KILN_CUDA
#pragma unroll
  for (float& value : values.values) asm volatile("" : "+f"(value));
#endif
}

// One tile of one job.
struct Place {
  KILN_DEVICE int row(int half) const {
    return min(job.first_row + Fragment::row(half), job.sequence.length - 1);
  }
  KILN_DEVICE int column(int i) const { return first_column + Fragment::column(i); }

  const Job& job;
  int first_column;
};

using Scatter = kiln::WaveScatter<kPairs>;

// A query has the time of the event after it. Unless attention is causal, a key has instead.
template <class Pass>
class TimeBias {
 public:
  KILN_DEVICE explicit TimeBias(Place first) {
    are_narrow_ = TIME_BIAS && __all_sync(0xffffffffu, first.job.sequence.narrow_times != nullptr);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      of_rows_[half] = are_narrow_ ? first.job.sequence.narrow_times[first.row(half) + kRowLag] : 0;
    fetch(first);
  }

  // For the next find(), which would wait for memory longer than it computes. A wave's lanes share out the
  // times.
  KILN_DEVICE void fetch(Place next) {
    const i64 own = next.first_column + kColumnLag + kiln::lane_index() % TILE_N;
#pragma unroll
    for (int i = 0; i < TILE_N; i += kiln::kWaveSize)
      of_columns_[i / kiln::kWaveSize] = are_narrow_ ? next.job.sequence.narrow_times[own + i] : 0;
  }

  KILN_DEVICE void find(const Context& context, Place place, PairValues& bias) {
    const TimeTable table(context.call, context.tables.time);
    if (are_narrow_) {
      find_narrow(table, bias);
      finish_in_this_branch(bias);
    } else {
      find_wide(table, context, place);
#pragma unroll
      for (int i = 0; i < kPairs; ++i) bias[i] = table.weight(buckets_[i]);
    }
  }

  KILN_DEVICE void add_gradients(const Scatter& gradients, float* table) const {
    Bucket lowest = buckets_[0], highest = buckets_[0];
#pragma unroll
    for (const Bucket bucket : buckets_)
      lowest.offset = min(lowest.offset, bucket.offset), highest.offset = max(highest.offset, bucket.offset);
    gradients.add_to(table, lowest.number(), highest.number(), [&](int i) { return buckets_[i].number(); });
  }

 private:
  using Bucket = TimeTable::Bucket;
  static constexpr int kRowLag = Pass::kRowsAreKeys == causal ? 0 : 1;
  static constexpr int kColumnLag = 1 - kRowLag;

  template <class Time>
  static KILN_DEVICE Time difference(Time of_row, Time of_column) {
    return Pass::kRowsAreKeys ? of_column - of_row : of_row - of_column;
  }

  KILN_DEVICE void find_narrow(const TimeTable& table, PairValues& bias) {
#pragma unroll
    for (int n = 0; n < PairValues::kInARow; ++n) {
      const int step = Fragment::step(PairValues::index(0, n));
      const u32 of_column =
          kiln::shuffle(of_columns_[step / kiln::kWaveSize], Fragment::column(0) + step % kiln::kWaveSize);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int i = PairValues::index(half, n);
        buckets_[i] = table.find_narrow(difference(of_rows_[half], of_column));
        bias[i] = table.weight(buckets_[i]);
      }
    }
  }

  // Not unrolled, so that it costs the usual case no registers. Each round shifts four buckets in.
  KILN_DEVICE void find_wide(const TimeTable& table, const Context& context, Place place) {
    const Sequence& sequence = place.job.sequence;
    const i64* times = context.call.timestamps + sequence.number * context.call.timestamps_row;
#pragma unroll
    for (Bucket& bucket : buckets_) bucket = {};
#pragma unroll 1
    for (int first = 0; first < kPairs; first += 4) {
#pragma unroll
      for (int i = 4; i < kPairs; ++i) buckets_[i - 4] = buckets_[i];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const u64 of_row = times[place.row(Fragment::slot(i)) + kRowLag];
        const u64 of_column = times[min(place.column(first + i) + kColumnLag, sequence.length)];
        buckets_[kPairs - 4 + i] =
            table.find_wide(difference(of_row, of_column), context.workspace.bucket_edges());
      }
    }
  }

  bool are_narrow_;
  u32 of_rows_[2];
  u32 of_columns_[kiln::cdiv(TILE_N, kiln::kWaveSize)];
  Bucket buckets_[kPairs];
};

// Away from the context and the targets, a row's weights are neighbours in the table. Its padding then stands
// in for clamping each index. A thread's two rows are Fragment::kColumns apart, and its columns repeat after
// as many, so most of its pairs share a diagonal, and a weight, with one in the other row.
template <class Pass>
class PositionBias {
 public:
  KILN_DEVICE PositionBias(const Context& context, const Job& job) {
    if constexpr (!POSITION_BIAS) return;
    const Span runs = job.sequence.consecutive_tokens();
    runs_ = {kiln::uniform(runs.begin), kiln::uniform(runs.end)};
    origin_ = first_index(context, {job, 0}, 1);
    irregular_lanes_ = kiln::ballot(first_index(context, {job, 0}, 0) != origin_ + kUp);
  }

  KILN_DEVICE void add(const Context& context, Place place, PairValues& bias) const {
    const float* table = context.tables.position + TILE_N;
    const auto take = [&](int i, float weight) { bias[i] = TIME_BIAS ? bias[i] + weight : weight; };
    if (!has_runs(place)) {
#pragma unroll
      for (int i = 0; i < kPairs; ++i) take(i, table[index_of(context, place, i)]);
      return;
    }
    const auto weight = [&](int first, int n) {
      const int lowest = Pass::kRowsAreKeys ? 0 : -TILE_N;
      const float* of_row = table + clamp(first, lowest, lowest + context.workspace.positions() - 1 + TILE_N);
      return of_row[kDirection * step(n)];
    };
    const auto take_rows = [&](int upper, bool by_diagonals) {
#pragma unroll
      for (int n = 0; n < kInARow; ++n) {
        take(PairValues::index(0, n), weight(upper, n));
        take(PairValues::index(1, n),
             by_diagonals && n >= kLag ? weight(upper, n - kLag) : weight(first_of_lower(place), n));
      }
      finish_in_this_branch(bias);
    };
    if (irregular_lanes_ == 0)
      take_rows(first_of_lower(place) + kUp, true);
    else
      take_rows(first_index(context, place, 0), false);
  }

  KILN_DEVICE void add_gradients(const Context& context, Place place, const Scatter& gradients,
                                 float* table) const {
    static_assert(!Pass::kRowsAreKeys, "these corners are the extremes where rows are queries");
    const int first = first_of_lower(place), last = first + step(kInARow + kLag - 1);
    if (irregular_lanes_ == 0 && has_runs(place) &&
        __all_sync(0xffffffffu, first >= 0 && last < context.workspace.positions())) {
      const auto diagonal = [&](int n, auto value) {
        return (n < kInARow ? value(PairValues::index(1, n)) : 0) +
               (n >= kLag ? value(PairValues::index(0, n - kLag)) : 0);
      };
      return gradients.add_sums_to<kInARow + kLag>(
          table, first, last, [&](int n) { return first + step(n); }, diagonal);
    }
    const Job job = place.job;  // or it would be read from shared memory again after each atomic
    const auto index = [&](int i) { return index_of(context, {job, place.first_column}, i); };
    gradients.add_to(table, index(2), index(kPairs - 3), index);
  }

 private:
  static constexpr int kDirection = Pass::kRowsAreKeys ? -1 : 1;  // of the index, along a row
  static constexpr int kUp = kDirection * Fragment::kColumns;     // from the lower row's index to the upper's
  static constexpr int kInARow = PairValues::kInARow;
  static constexpr int kLag = Fragment::kColumns / Fragment::kLanesARow;  // a thread's columns in each repeat

  // From a thread's first column to its n-th.
  static KILN_DEVICE constexpr int step(int n) { return Fragment::step(PairValues::index(0, n)); }

  KILN_DEVICE bool has_runs(Place place) const {
    return place.first_column >= runs_.begin && place.first_column + TILE_N <= runs_.end;
  }

  // A row's index in this thread's first column, if the tile has runs.
  static KILN_DEVICE int first_index(const Context& context, Place place, int half) {
    return unclamped(context, place, half, place.column(0) - place.job.sequence.shift);
  }
  KILN_DEVICE int first_of_lower(Place place) const { return origin_ + kDirection * place.first_column; }

  static KILN_DEVICE int unclamped(const Context& context, Place place, int half, int column_position) {
    const int row_position = place.job.sequence.position(place.row(half));
    return static_cast<int>(context.call.P) - 1 + kDirection * (column_position - row_position);
  }

  static KILN_DEVICE int index_of(const Context& context, Place place, int i) {
    const int column_position = place.job.sequence.position(place.column(i));
    return clamp(unclamped(context, place, Fragment::slot(i), column_position), 0,
                 context.workspace.positions() - 1);
  }

  Span runs_;            // the columns with consecutive positions
  int origin_;           // the lower row's first index, in a tile at column 0
  u64 irregular_lanes_;  // whose two rows share no diagonals
};
