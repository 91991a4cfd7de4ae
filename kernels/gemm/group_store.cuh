// The grouped kernel's epilogue and stores. TMA would write over the next group and cannot scatter, so each
// thread stores pieces of 16 bytes. A warpgroup makes one of these before each tile's product.
#pragma once

#include "epilogue.cuh"
#include "results.cuh"

KILN_DEVICE u32 thread_in_warpgroup() { return threadIdx.x % Mma::kThreads; }
KILN_DEVICE void sync_warpgroup() { kiln::sync_some<Mma::kThreads>(1 + threadIdx.x / Mma::kThreads); }

// For a tile whose rows are WGMMA's. It has no registers to spare, so it fetches scales only after the
// product. Each warp's 16-bit outputs pass through a buffer of its own, so that a store takes whole lines.
template <class Outputs>
class UprightStore {
  static constexpr int kChunk = Outputs::kColumns % 64 == 0 ? 64 : 32;
  using Buffer = kiln::SharedTile<O, 16, kChunk>;

 public:
  using Buffers = Buffer[sizeof(O) == 2 ? 4 : 1];
  struct Memory {
    ScaleAndBias of_w[TILE_N];  // one part after the other
    float of_a[Outputs::kRows];
  };

  KILN_DEVICE UprightStore(const Call& call, Position origin, int first, Memory& memory)
      : holder_{call, origin.moved(first, 0), memory} {}

  template <class Sums>
  KILN_DEVICE void store(const Sums& sums, Buffers& buffers) const {
    if (ScaleAndBias::are_needed(holder_.call)) fetch_scales();
    const auto outputs =
        outputs_of(holder_.call, holder_, [&](int part, int i) { return sums[index_of_sum(part, i)]; });
    if constexpr (sizeof(O) == 2) {
#pragma unroll
      for (int slab = 0; slab < Outputs::kSlabs; ++slab)
        send(outputs.parts[0] + slab * Outputs::kInASlab,
             slab * Slab::kRows + thread_in_warpgroup() / 32 * 16, buffers[thread_in_warpgroup() / 32]);
    } else {
#pragma unroll
      for (int i = 0; i < Outputs::kCount; i += 2) {
        const Position at = holder_.origin.moved(Outputs::row(i), Outputs::column(i));
        if (at.m < at.end && at.n < columns_of_y(holder_.call))
          *reinterpret_cast<float2*>(y_row(holder_.call, at) + at.n) = {outputs.parts[0][i],
                                                                        outputs.parts[0][i + 1]};
      }
    }
  }

 private:
  struct Holder {
    static constexpr int kCount = Outputs::kCount;

    KILN_DEVICE Position position(int i) const {
      return origin.moved_within(call, Outputs::row(i), Outputs::column(i));
    }
    KILN_DEVICE float a_scale(int i) const { return memory.of_a[Outputs::row(i)]; }
    KILN_DEVICE ScaleAndBias scale_and_bias(int part, int i) const {
      return memory.of_w[part * kTileColumns + Outputs::column(i)];
    }

    const Call& call;
    Position origin;
    Memory& memory;
  };

  KILN_DEVICE void fetch_scales() const {
    sync_warpgroup();
#pragma unroll 1
    for (u32 i = thread_in_warpgroup(); i < TILE_N; i += Mma::kThreads)
      holder_.memory.of_w[i] = ScaleAndBias::of(
          holder_.call, holder_.origin.moved_within(holder_.call, 0, i % kTileColumns), i / kTileColumns);
    if (const u32 i = thread_in_warpgroup(); i < Outputs::kRows)
      holder_.memory.of_a[i] = a_scale_at(holder_.call, holder_.origin.moved_within(holder_.call, i, 0));
    sync_warpgroup();
  }

  // A warp's sixteen rows, from `top` on.
  KILN_DEVICE void send(const float* values, u32 top, Buffer& buffer) const {
    constexpr int kAcross = kChunk / 8, kRowsAtOnce = 32 / kAcross;
    const u32 row = kiln::lane_index() / kAcross, column = kiln::lane_index() % kAcross * 8;
    const Position own = holder_.origin.moved(top + row, column);
    if (holder_.origin.m + top >= own.end) return;
    O* rows[16 / kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < 16 / kRowsAtOnce; ++i)
      rows[i] = y_row(holder_.call, own.moved_within(holder_.call, i * kRowsAtOnce, 0)) + own.n;
#pragma unroll
    for (int first = 0; first < Outputs::kColumns; first += kChunk) {
      __syncwarp();
#pragma unroll
      for (int within = 0; within < kChunk; within += 16) {
        const auto eight = kiln::Vector<O, 8>::of([&](int i) { return values[(first + within) / 2 + i]; });
        kiln::bit_cast<kiln::Matrices>(eight).store(kiln::shared_address(&buffer) +
                                                    kiln::mma::lane_offset<Buffer::kRowBytes>(0, 2 * within));
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 16 / kRowsAtOnce; ++i) {
        if (own.m + i * kRowsAtOnce < own.end && own.n + first < columns_of_y(holder_.call))
          *reinterpret_cast<uint4*>(rows[i] + first) =
              buffer.template as<uint4>(row + i * kRowsAtOnce, column);
      }
    }
  }

  Holder holder_;
};

// For a TRANSPOSED tile of 16-bit outputs. They pass through shared memory, sixteen rows at a time, as far as
// the tile has rows. What the epilogue needs of global memory is fetched while the product runs.
template <class Outputs>
class TransposingStore {
  static constexpr int kChunk = 16;
  using Buffer = kiln::SharedTile<O, kChunk, Outputs::kRows>;

 public:
  // The buffers are apart from the rest, since their alignment would cost a stage.
  using Buffers = Buffer[2];
  struct Memory {
    alignas(8) float of_a[TILE_M];
    u32 targets[TILE_M];  // rows of y
  };

  KILN_DEVICE TransposingStore(const Call& call, Position origin, int first, Memory& memory)
      : holder_{call, origin.moved(0, first / PARTS), memory} {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) targets_[i] = row_in_y(call, origin.moved_within(call, own_row(i), 0));
    if (!ScaleAndBias::are_needed(call)) return;
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) of_a_[i] = a_scale_at(call, origin.moved_within(call, own_row(i), 0));
#pragma unroll
    for (int i = 0; i < PARTS * Outputs::kSlots; ++i)
      holder_.of_w[i] = ScaleAndBias::of(
          call, holder_.origin.moved_within(call, 0, Outputs::row_of_slot(i / PARTS)), i % PARTS);
  }

  template <class Sums>
  KILN_DEVICE void store(const Sums& sums, Buffers& buffers) const {
    Memory& memory = holder_.memory;
    sync_warpgroup();  // The previous tile's outputs have left.
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      if (own_row(i) < TILE_M) memory.targets[own_row(i)] = targets_[i], memory.of_a[own_row(i)] = of_a_[i];
    }
    if (ScaleAndBias::are_needed(holder_.call)) sync_warpgroup();
    const auto outputs =
        outputs_of(holder_.call, holder_, [&](int part, int i) { return sums[index_of_sum(part, i)]; });
    const u32 rows = holder_.origin.end - holder_.origin.m;
#pragma unroll
    for (int top = 0; top < TILE_M; top += kChunk) {
      if (top >= rows) return;
      Buffer& buffer = buffers[top / kChunk % 2];
      put_down(outputs.parts[0], top, buffer);
      sync_warpgroup();
      send(buffer, top, rows);
    }
  }

 private:
  static constexpr int kOwnRows = kiln::cdiv(TILE_M, Mma::kThreads);

  struct Holder {
    static constexpr int kCount = Outputs::kCount;

    KILN_DEVICE Position position(int i) const {
      return origin.moved_within(call, Outputs::column(i), Outputs::row(i));
    }
    KILN_DEVICE float a_scale(int i) const { return memory.of_a[Outputs::column(i)]; }
    KILN_DEVICE ScaleAndBias scale_and_bias(int part, int i) const {
      return of_w[Outputs::slot(i) * PARTS + part];
    }

    const Call& call;
    Position origin;
    Memory& memory;
    ScaleAndBias of_w[PARTS * Outputs::kSlots] = {};
  };

  static KILN_DEVICE u32 own_row(int i) { return i * Mma::kThreads + thread_in_warpgroup(); }

  static KILN_DEVICE void put_down(const float (&values)[Outputs::kCount], int top, Buffer& buffer) {
    const u32 place = kiln::shared_address(&buffer) + kiln::mma::transposed_lane_offset<Buffer::kRowBytes>(
                                                          0, thread_in_warpgroup() / 32 * 32);
#pragma unroll
    for (int slab = 0; slab < Outputs::kSlabs; ++slab) {
      const auto eight =
          kiln::Vector<O, 8>::of([&](int i) { return values[slab * Outputs::kInASlab + top / 2 + i]; });
      kiln::bit_cast<kiln::Matrices>(eight).store_transposed(place + slab * Buffer::kPanelBytes);
    }
  }

  KILN_DEVICE void send(const Buffer& buffer, int top, u32 rows) const {
    constexpr int kAcross = Buffer::kColumns / 8;
    const u32 column = thread_in_warpgroup() % kAcross * 8;
    O* const y = holder_.call.y + holder_.origin.n + column;
#pragma unroll
    for (int first = 0; first < kChunk; first += Mma::kThreads / kAcross) {
      const u32 row = first + thread_in_warpgroup() / kAcross;
      if (top + row < rows && holder_.origin.n + column < columns_of_y(holder_.call))
        *reinterpret_cast<uint4*>(y + holder_.memory.targets[top + row] * holder_.call.y_row) =
            buffer.template as<uint4>(row, column);
    }
  }

  Holder holder_;
  u32 targets_[kOwnRows];
  float of_a_[kOwnRows] = {};
};

using GroupStore = kiln::Conditional<TRANSPOSED, TransposingStore<Results>, UprightStore<Results>>;
