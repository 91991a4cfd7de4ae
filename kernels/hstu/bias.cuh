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

// A query has the time of the event after it. Unless attention is causal, a key has instead.
template <class Pass>
class TimeBias {
 public:
  KILN_DEVICE void find(const Context& context, Place place, PairValues& bias) {
    const TimeTable table(context.call, context.tables.time);
    if (place.job.sequence.narrow_times != nullptr) {
      find_narrow(table, place.job.sequence.narrow_times, place, bias);
      finish_in_this_branch(bias);
    } else {
      find_wide(table, context, place);
#pragma unroll
      for (int i = 0; i < kPairs; ++i) bias[i] = table.weight(buckets_[i]);
    }
  }

  KILN_DEVICE void add_gradients(const kiln::WaveScatter<kPairs>& gradients, float* table) const {
    int lowest = buckets_[0], highest = buckets_[0];
#pragma unroll
    for (const int bucket : buckets_) lowest = min(lowest, bucket), highest = max(highest, bucket);
    gradients.add_to(table, lowest, highest, [&](int i) { return buckets_[i]; });
  }

 private:
  static constexpr int kRowLag = Pass::kRowsAreKeys == causal ? 0 : 1;
  static constexpr int kColumnLag = 1 - kRowLag;

  template <class Time>
  static KILN_DEVICE Time difference(Time of_row, Time of_column) {
    return Pass::kRowsAreKeys ? of_column - of_row : of_row - of_column;
  }

  KILN_DEVICE void find_narrow(const TimeTable& table, const u32* times, Place place, PairValues& bias) {
    struct alignas(kColumnLag == 0 ? 8 : 4) Neighbours {
      u32 times[2];
    };
    const u32 of_rows[2] = {times[place.row(0) + kRowLag], times[place.row(1) + kRowLag]};
    const u32* of_columns = times + place.column(0) + kColumnLag;
#pragma unroll
    for (int first = 0; first < kPairs; first += 4) {
      const Neighbours columns = *reinterpret_cast<const Neighbours*>(of_columns + Fragment::step(first));
#pragma unroll
      for (int i = first; i < first + 4; ++i) {
        const TimeTable::Found found =
            table.find_narrow(difference(of_rows[Fragment::slot(i)], columns.times[i % 2]));
        buckets_[i] = found.bucket;
        bias[i] = found.weight;
      }
    }
  }

  // Not unrolled, so that it costs the usual case no registers. Each round shifts four buckets in.
  KILN_DEVICE void find_wide(const TimeTable& table, const Context& context, Place place) {
    const Sequence& sequence = place.job.sequence;
    const i64* times = context.call.timestamps + sequence.number * context.call.timestamps_row;
#pragma unroll
    for (int& bucket : buckets_) bucket = 0;
#pragma unroll 1
    for (int first = 0; first < kPairs; first += 4) {
#pragma unroll
      for (int i = 4; i < kPairs; ++i) buckets_[i - 4] = buckets_[i];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const u64 of_row = times[place.row(Fragment::slot(i)) + kRowLag];
        const u64 of_column = times[min(place.column(first + i) + kColumnLag, sequence.length)];
        buckets_[kPairs - 4 + i] =
            table.wide_bucket(difference(of_row, of_column), context.workspace.bucket_edges());
      }
    }
  }

  int buckets_[kPairs];
};

template <class Pass>
struct PositionBias {
  // Away from the context and the targets, a row's weights are neighbours in the table. Its padding then
  // stands in for clamping each index.
  static KILN_DEVICE void add(const Context& context, Place place, PairValues& bias) {
    const float* table = context.tables.position + TILE_N;
    const Sequence& sequence = place.job.sequence;
    const auto take = [&](int i, float weight) { bias[i] = TIME_BIAS ? bias[i] + weight : weight; };
    if (!sequence.are_consecutive({place.first_column, place.first_column + TILE_N})) {
#pragma unroll
      for (int i = 0; i < kPairs; ++i) take(i, table[index_of(context, place, i)]);
      return;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int lowest = Pass::kRowsAreKeys ? 0 : -TILE_N;
      const float* of_row = table + clamp(unclamped(context, place, half, place.column(0) - sequence.shift),
                                          lowest, lowest + context.workspace.positions() - 1 + TILE_N);
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        if (Fragment::slot(i) == half) take(i, of_row[kDirection * Fragment::step(i)]);
      }
    }
    finish_in_this_branch(bias);
  }

  static KILN_DEVICE void add_gradients(const Context& context, Place place,
                                        const kiln::WaveScatter<kPairs>& gradients, float* table) {
    static_assert(!Pass::kRowsAreKeys, "these corners are the extremes where rows are queries");
    const Job job = place.job;  // or it would be read from shared memory again after each atomic
    const auto index = [&](int i) { return index_of(context, {job, place.first_column}, i); };
    gradients.add_to(table, index(2), index(kPairs - 3), index);
  }

 private:
  static constexpr int kDirection = Pass::kRowsAreKeys ? -1 : 1;  // of the index, along a row

  static KILN_DEVICE int unclamped(const Context& context, Place place, int half, int column_position) {
    const int row_position = place.job.sequence.position(place.row(half));
    return static_cast<int>(context.call.P) - 1 + kDirection * (column_position - row_position);
  }

  static KILN_DEVICE int index_of(const Context& context, Place place, int i) {
    const int column_position = place.job.sequence.position(place.column(i));
    return clamp(unclamped(context, place, Fragment::slot(i), column_position), 0,
                 context.workspace.positions() - 1);
  }
};
