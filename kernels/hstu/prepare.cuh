// The steps around the passes, which every variant shares. The first fills the workspace, and clears the
// outputs' rows that no sequence has. The last adds up the copies of the tables' gradients.
#pragma once

#include "buckets.cuh"
#include "kiln/block.cuh"

constexpr int kPreparers = 256;

template <class Visit>
KILN_DEVICE void grid_for_each(i64 count, Visit visit) {
#pragma unroll 1
  for (i64 i = i64{blockIdx.x} * kPreparers + threadIdx.x; i < count; i += i64{gridDim.x} * kPreparers)
    visit(i);
}

// A counting sort of the sequences, by one block.
KILN_DEVICE void fill_queue(const Call& call, const Workspace& workspace) {
  __shared__ int longest;
  __shared__ u64 next_entry[kPreparers];  // of each class of lengths
  const auto for_each_sequence = [&](auto visit) {
    __syncthreads();
    kiln::block_for_each<kPreparers>(call.B, [&](int number) { visit(Sequence::read(call, number)); });
    __syncthreads();
  };
  const auto claim_entries = [&](const Sequence& sequence) {
    const u32 length_class = static_cast<u32>(longest - sequence.length) / (longest / kPreparers + 1);
    return atomicAdd(&next_entry[length_class], u64(Workspace::tiles_of(sequence)));
  };

  if (threadIdx.x == 0) longest = 0;
  next_entry[threadIdx.x] = 0;
  for_each_sequence([&](const Sequence& sequence) { atomicMax(&longest, sequence.length); });
  for_each_sequence(claim_entries);
  const kiln::Prefix<u64> entries = kiln::block_prefix_sum<kPreparers>(next_entry[threadIdx.x]);
  next_entry[threadIdx.x] = entries.before;

  // Only offsets that decrease can ask for more.
  const u64 capacity = workspace.queue_capacity();
  if (threadIdx.x == 0)
    workspace.queue() = {workspace.entries(), static_cast<int>(min(entries.total, capacity)), {}};
  for_each_sequence([&](const Sequence& sequence) {
    const u64 first = claim_entries(sequence);
#pragma unroll 1
    for (int rank = 0; rank < Workspace::tiles_of(sequence) && first + rank < capacity; ++rank)
      workspace.entries()[first + rank] = {sequence.number, rank};
  });
}

// By one block. Returns whether they are narrow.
KILN_DEVICE bool copy_times(const Call& call, const Workspace& workspace, const Sequence& sequence) {
  const i64* times = call.timestamps + sequence.number * call.timestamps_row;
  bool are_narrow = true;
  kiln::block_for_each<kPreparers>(sequence.length + 1 + TILE_N, [&](int i) {
    const u64 time = times[min(i, sequence.length)];
    workspace.narrow_times(sequence)[i] = static_cast<u32>(time);
    are_narrow = are_narrow && time - times[0] + 0x3fffffffu <= 0x7ffffffeu;
  });
  return __syncthreads_and(are_narrow);
}

// Worker `first` of `workers` does its share.
template <class AnyCall>
KILN_DEVICE void clear_outputs(const AnyCall& call, Span rows, i64 first, i64 workers) {
  const i64 heads = heads_of(call);
  const auto clear = [&](Jagged<T> output, int width) {
#pragma unroll 1
    for (i64 i = first; i < (rows.end - rows.begin) * heads * width; i += workers)
      output.at(rows.begin + i / (heads * width), i / width % heads)[i % width] = T(0.0f);
  };
  if constexpr (BACKWARD)
    clear(dq_of(call), qk_size(call)), clear(dk_of(call), qk_size(call)), clear(dv_of(call), v_size(call));
  else
    clear(out_of(call), v_size(call));
}

KILN_DEVICE void prepare_sequences(const Call& call, const Workspace& workspace) {
  const int queries = last_queries_of(call);
  const bool may_be_narrow = TIME_BIAS && estimate_is_close(call);
#pragma unroll 1
  for (int number = blockIdx.x; number < call.B; number += gridDim.x) {
    Sequence sequence = Sequence::read(call, number);
    if (may_be_narrow && copy_times(call, workspace, sequence))
      sequence.narrow_times = workspace.narrow_times(sequence);
    if (threadIdx.x == 0) workspace.sequences()[number] = sequence;
    const Span unused = queries > 0 ? Span{number * queries, sequence.query_start + sequence.first_query}
                                    : Span{sequence.start + sequence.length, tokens_of(call, number).end};
    clear_outputs(call, unused, threadIdx.x, kPreparers);
  }
  if (queries > 0) return;
  const int begin = clamp<i64>(call.seq_offsets[0], 0, call.L);
  const int end = clamp<i64>(call.seq_offsets[call.B], 0, call.L);
#pragma unroll 1
  for (int side = 0; side < 2; ++side) {
    clear_outputs(call, side == 0 ? Span{0, begin} : Span{end, static_cast<int>(call.L)},
                  blockIdx.x * kPreparers + threadIdx.x, gridDim.x * kPreparers);
  }
}

extern "C" __global__ void hstu_prepare(const Call call, kiln::u8* scratch, i64 scratch_bytes) {
  const Workspace workspace(call, scratch);
  if (workspace.bytes() > scratch_bytes) __trap();
  if (blockIdx.x == gridDim.x - 1) fill_queue(call, workspace);
  grid_for_each(workspace.buckets(), [&](int bucket) {
    TimeTable::write_bucket(call, workspace, bucket, 0.5f * call.ts_weights[bucket]);
  });
  grid_for_each(workspace.position_table_words(), [&](int i) {
    workspace.position_table()[i] = 0.5f * call.pos_weights[clamp(i - TILE_N, 0, workspace.positions() - 1)];
  });
  grid_for_each(workspace.table_gradients(GRADIENT_COPIES) - workspace.table_gradients(0),
                [&](i64 i) { workspace.table_gradients(0)[i] = 0; });
  prepare_sequences(call, workspace);
}

template <class AnyCall>
KILN_DEVICE void store_table_gradients(const AnyCall& call, const Workspace& workspace) {
  if constexpr (BACKWARD) {
    grid_for_each(workspace.buckets() + workspace.positions(), [&](int i) {
      float sum = 0;
#pragma unroll 4
      for (int copy = 0; copy < GRADIENT_COPIES; ++copy) sum += workspace.table_gradients(copy)[i];
      const bool is_time = i < workspace.buckets();
      W* table = is_time ? call.d_ts_weights : call.d_pos_weights;
      if (table != nullptr)
        table[is_time ? i : i - workspace.buckets()] = W(sum / static_cast<float>(call.max_seq_len));
    });
  }
}

extern "C" __global__ void hstu_finish_tables(const Call call, kiln::u8* scratch) {
  store_table_gradients(call, Workspace(call, scratch));
}
