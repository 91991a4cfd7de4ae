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

// One warp's outputs: sixteen rows of each slab. They wait in its registers, as they will be stored, and
// leave through a few buffers of its own in chunks of CHUNK columns.
class Outbox {
 public:
  using Memory = u8[OUTBOX_BYTES];

  KILN_DEVICE Outbox(const kiln::TensorMap& y, Memory& memory)
      : y_(y), buffers_(kiln::shared_address(memory)) {}

  // `origin` is the first slab's.
  KILN_DEVICE void hold(Origin origin, const Values& values) {
    origin_ = {origin.batch, origin.m + kiln::wave_index() % 4 * kRows, origin.n};
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
#pragma unroll
      for (int i = 0; i < kWordsASlab; ++i) words_[slab][i] = word<O>(values[slab], i);
    }
  }

  // Those of the chunks from `first` on that exist, and come before `end`.
  KILN_DEVICE void send(int first = 0, int end = kSlabs * kChunksASlab) {
#pragma unroll
    for (int chunk = 0; chunk < kSlabs * kChunksASlab; ++chunk) {
      if (first <= chunk && chunk < end) send_chunk(chunk / kChunksASlab, chunk % kChunksASlab * CHUNK);
    }
  }

  // The chunks that fall to one step of the next tile.
  KILN_DEVICE void send_during(int step) {
    constexpr int kChunksAStep = kiln::cdiv(kSlabs * kChunksASlab, int{STEPS});
    if (step * kChunksAStep < kSlabs * kChunksASlab) send(step * kChunksAStep, (step + 1) * kChunksAStep);
  }

  KILN_DEVICE void flush() const { kiln::await_store_reads<0>(); }

 private:
  static constexpr int kRows = 16;
  static constexpr int kRowBytes = CHUNK * sizeof(O);
  static constexpr int kBuffers = OUTBOX_BYTES / (kRows * kRowBytes);
  static constexpr int kChunksASlab = TILE_N / CHUNK;
  static constexpr int kWordsASlab = kSumsASlab * sizeof(O) / 4;

  template <class Output>
  static KILN_DEVICE u32 word(const float* values, int i) {
    if constexpr (sizeof(Output) == 2)
      return kiln::pack_pair<Output>(values[2 * i], values[2 * i + 1]);
    else
      return kiln::bit_cast<u32>(values[i]);
  }

  KILN_DEVICE void send_chunk(int slab, int column) {
    const bool is_sender = kiln::lane_index() == 0;
    const u32 buffer = buffers_ + sent_++ % kBuffers * (kRows * kRowBytes);
    if (is_sender) kiln::await_store_reads<kBuffers - 1>();
    __syncwarp();
#pragma unroll
    for (int within = 0; within < CHUNK; within += 16)
      put_sixteen_columns(buffer, within, &words_[slab][(column + within) * kWordsASlab / TILE_N]);
    kiln::publish_to_tma();
    __syncwarp();
    if (is_sender) y_.store({origin_.batch, origin_.m + slab * wgmma::kRows, origin_.n + column}, buffer);
  }

  static KILN_DEVICE void put_sixteen_columns(u32 buffer, int column, const u32* words) {
    const auto place = [&](int row, int offset) {
      return buffer + kiln::swizzled<kRowBytes>(row % kRows, (column + offset) * sizeof(O));
    };
    if constexpr (sizeof(O) == 2) {
      const kiln::Matrices matrices{{words[0], words[1], words[2], words[3]}};
      matrices.store(place(kiln::lane_index(), kiln::lane_index() / 16 * 8));
    } else {
#pragma unroll
      for (int i = 0; i < 8; i += 2)
        kiln::store_shared(place(wgmma::row(i), wgmma::column(i)), words[i], words[i + 1]);
    }
  }

  const kiln::TensorMap& y_;
  u32 buffers_;
  u32 sent_ = 0;
  Origin origin_ = {};
  u32 words_[kSlabs][kWordsASlab] = {};
};
