// The persistent kernel's way from a tile's sums to y. The tensor cores rest meanwhile, so it waits for no
// global memory: a spare warp has fetched the scales and the bias, and TMA takes the outputs away.
#pragma once

#include "pipeline.cuh"

using Values = float[kSlabs][kSumsASlab];

// A tile's scales and bias, in shared memory.
class Factors {
 public:
  static KILN_DEVICE bool are_needed(const Call& call) { return is_scaled(call) || call.bias != nullptr; }

  KILN_DEVICE void init() { fetched_.init(32), used_.init(kConsumerThreads); }

  // One warp, for the block's tile of that number.
  KILN_DEVICE void fetch(const Call& call, Origin at, u32 number) {
    used_.await(~number & 1);
#pragma unroll 2
    for (int i = kiln::lane_index(); i < TILE_N; i += 32)
      columns_[i] = {w_scale(call, at.batch, at.n + i), call.bias != nullptr ? bias(call, at.n + i) : 0.0f};
#pragma unroll 2
    for (int i = kiln::lane_index(); i < TILE_M; i += 32) row_scales_[i] = a_scale(call, at.batch, at.m + i);
    fetched_.arrive();
  }

  // Every consumer, likewise.
  KILN_DEVICE void apply(const Consumer& consumer, Values& values, u32 number) {
    fetched_.await(number & 1);
#pragma unroll
    for (int i = 0; i < kSumsASlab; ++i) {
      const Column column = columns_[wgmma::column(i)];
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab)
        values[slab][i] =
            values[slab][i] * row_scales_[consumer.first_row(slab) + wgmma::row(i)] * column.scale +
            column.bias;
    }
    used_.arrive();
  }

 private:
  struct alignas(8) Column {
    float scale;
    float bias;
  };

  alignas(16) Column columns_[TILE_N];
  float row_scales_[TILE_M];
  kiln::Barrier fetched_;
  kiln::Barrier used_;
};

// One warp's sixteen rows leave through a few buffers of its own, CHUNK columns at a time.
class Outbox {
 public:
  using Memory = u8[OUTBOX_BYTES];

  KILN_DEVICE Outbox(const kiln::TensorMap& y, Memory& memory)
      : y_(y), buffers_(kiln::shared_address(memory)) {}

  // `origin` is the slab's.
  KILN_DEVICE void send(Origin origin, const float (&values)[kSumsASlab]) {
    const bool is_sender = kiln::lane_index() == 0;
#pragma unroll
    for (int column = 0; column < TILE_N; column += CHUNK) {
      const u32 buffer = buffers_ + sent_++ % kBuffers * (kRows * kRowBytes);
      if (is_sender) kiln::await_store_reads<kBuffers - 1>();
      __syncwarp();
#pragma unroll
      for (int within = 0; within < CHUNK; within += 16)
        put_sixteen_columns<O>(buffer, within, &values[(column + within) / 2]);
      kiln::publish_to_tma();
      __syncwarp();
      if (is_sender)
        y_.store({origin.batch, origin.m + kiln::wave_index() % 4 * kRows, origin.n + column}, buffer);
    }
  }

  KILN_DEVICE void flush() const { kiln::await_store_reads<0>(); }

 private:
  static constexpr int kRows = 16;
  static constexpr int kRowBytes = CHUNK * sizeof(O);
  static constexpr int kBuffers = OUTBOX_BYTES / (kRows * kRowBytes);

  template <class Output>
  static KILN_DEVICE void put_sixteen_columns(u32 buffer, int column, const float* values) {
    const auto place = [&](int row, int offset) {
      return buffer + kiln::swizzled<kRowBytes>(row % kRows, (column + offset) * sizeof(Output));
    };
    if constexpr (sizeof(Output) == 2) {
      kiln::Matrices matrices;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        matrices.words[i] = kiln::pack_pair<Output>(values[2 * i], values[2 * i + 1]);
      matrices.store(place(kiln::lane_index(), kiln::lane_index() / 16 * 8));
    } else {
#pragma unroll
      for (int i = 0; i < 8; i += 2)
        kiln::store_shared(place(wgmma::row(i), wgmma::column(i)), values[i], values[i + 1]);
    }
  }

  const kiln::TensorMap& y_;
  u32 buffers_;
  u32 sent_ = 0;
};
