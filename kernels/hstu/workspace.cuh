// What the first step leaves for the passes: the bias tables in the form that they read, and a queue of jobs.
#pragma once

#include "passes.cuh"

// TILE_M rows of a sequence, for HEADS heads.
struct Job {
  KILN_DEVICE bool exists() const { return head >= 0; }

  Sequence sequence;
  int first_row;
  int head;
};

// The jobs of one tile of rows are neighbours in the queue. So are those of one sequence, whose columns then
// stay in L2. Long sequences come first, and within one the tile with the most columns, so the last jobs are
// short.
struct QueueEntry {
  int sequence;
  int rank;
};

struct alignas(16) Queue {
  const QueueEntry* entries;
  int length;
  int taken[kMostPasses];
};

// Its parts follow each other. The config's `_scratch_bytes` must cover them.
class Workspace {
 public:
  KILN_DEVICE Workspace(const Call& call, kiln::u8* memory) : call_(call), memory_(memory) {}

  KILN_DEVICE int buckets() const { return TIME_BIAS ? static_cast<int>(call_.num_buckets) + 1 : 0; }
  KILN_DEVICE int positions() const { return POSITION_BIAS ? 2 * static_cast<int>(call_.P) - 1 : 0; }
  KILN_DEVICE int time_table_words() const { return TIME_BIAS ? 2 + 2 * buckets() : 0; }
  KILN_DEVICE int position_table_words() const { return POSITION_BIAS ? positions() + 2 * TILE_N : 0; }
  KILN_DEVICE int queue_capacity() const { return static_cast<int>(call_.L / TILE_M + call_.B); }

  KILN_DEVICE Queue& queue() const { return *reinterpret_cast<Queue*>(memory_); }
  KILN_DEVICE Sequence* sequences() const { return after<Sequence>(&queue(), 1); }
  KILN_DEVICE QueueEntry* entries() const { return after<QueueEntry>(sequences(), call_.B); }
  KILN_DEVICE i64* bucket_edges() const { return after<i64>(entries(), queue_capacity()); }
  KILN_DEVICE u32* time_table() const { return after<u32>(bucket_edges(), buckets()); }

  // The low words of its length + 1 timestamps, with the last repeated for TILE_N more.
  KILN_DEVICE u32* narrow_times(const Sequence& sequence) const {
    return all_narrow_times() + sequence.start + i64{sequence.number} * (TILE_N + 1);
  }

  KILN_DEVICE float* position_table() const {
    return after<float>(all_narrow_times(), TIME_BIAS ? call_.L + call_.B * (TILE_N + 1) : 0);
  }

  // Blocks share out several copies of the tables' gradients, so that fewer atomics meet.
  KILN_DEVICE float* table_gradients(int copy) const {
    return after<float>(position_table(), position_table_words()) + i64{copy} * (buckets() + positions());
  }

  KILN_DEVICE i64 bytes() const {
    return reinterpret_cast<kiln::u8*>(table_gradients(GRADIENT_COPIES)) - memory_;
  }

  // By one thread. After the last, jobs do not exist.
  template <class Pass>
  KILN_DEVICE Job take_job() const {
    const int groups = heads_of(call_) / HEADS;
    const int number = atomicAdd(&queue().taken[Pass::kNumber], 1);
    if (number >= queue().length * groups) return {.sequence = {}, .first_row = 0, .head = -1};
    const QueueEntry entry = queue().entries[number / groups];
    const Sequence sequence = sequences()[entry.sequence];
    const int tile = Pass::kRowsAreKeys ? entry.rank : tiles_of(sequence) - 1 - entry.rank;
    return {sequence, sequence.first_query + tile * TILE_M, number % groups * HEADS};
  }

  static KILN_DEVICE int tiles_of(const Sequence& sequence) {
    return kiln::cdiv(sequence.length - sequence.first_query, TILE_M);
  }

 private:
  template <class Part, class Previous>
  static KILN_DEVICE Part* after(Previous* previous, i64 count) {
    return reinterpret_cast<Part*>(previous + count);
  }

  KILN_DEVICE u32* all_narrow_times() const { return time_table() + time_table_words(); }

  const Call& call_;
  kiln::u8* memory_;
};
