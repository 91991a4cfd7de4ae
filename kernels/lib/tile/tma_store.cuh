// Results out of a warpgroup by TMA (sm_90), which lets the next product start while they are on their way.
#pragma once

#include "kiln/nvidia/tma.cuh"
#include "kiln/wave.cuh"

namespace kiln {

// A warp's part of a warpgroup's results, on its way out: sixteen rows of each slab. They wait in its
// registers as they will be stored, and leave through BYTES of its own shared memory, in chunks of CHUNK
// columns. The map's box is [1, 16, CHUNK], with a swizzle of a chunk's row.
template <class Output, class Results, int CHUNK, int BYTES>
class TmaStore {
  static constexpr int kRows = 16;
  static constexpr int kRowBytes = CHUNK * sizeof(Output);
  static constexpr int kBuffers = BYTES / (kRows * kRowBytes);
  static constexpr int kChunksASlab = Results::kColumns / CHUNK;
  static constexpr int kWordsASlab = Results::kInASlab * sizeof(Output) / 4;
  static_assert(sizeof(Output) == 2 || sizeof(Output) == 4, "TmaStore writes f16, bf16 or f32");
  static_assert(
      CHUNK % 16 == 0 && Results::kColumns % CHUNK == 0 &&
          (kRowBytes == 32 || kRowBytes == 64 || kRowBytes == 128),
      "chunks divide the tile's columns, and have rows of 32, 64 or 128 bytes and of at least 16 columns");
  static_assert(kBuffers >= 1, "the buffer must hold sixteen rows of a chunk");

 public:
  static constexpr int kChunks = Results::kSlabs * kChunksASlab;

  struct alignas(1024) Memory {
    u8 bytes[BYTES];
  };

  KILN_DEVICE TmaStore(const TensorMap& map, Memory& memory) : map_(map), buffers_(shared_address(&memory)) {}

  // `origin` is that of the warpgroup's tile.
  KILN_DEVICE void hold(Coordinate origin, const Results& results) {
    origin_ = {origin.batch, origin.row + wave_index() % 4 * kRows, origin.column};
#pragma unroll
    for (int i = 0; i < Results::kSlabs * kWordsASlab; ++i) {
      if constexpr (sizeof(Output) == 2)
        words_[i] = pack_pair<Output>(results[2 * i], results[2 * i + 1]);
      else
        words_[i] = bit_cast<u32>(results[i]);
    }
  }

  // Those of the chunks from `first` on that exist, and come before `end`.
  KILN_DEVICE void send(int first = 0, int end = kChunks) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (first <= chunk && chunk < end) send_chunk(chunk / kChunksASlab, chunk % kChunksASlab * CHUNK);
    }
  }

  // Before the block ends.
  KILN_DEVICE void flush() const { await_store_reads<0>(); }

 private:
  KILN_DEVICE void send_chunk(int slab, int column) {
    const bool is_leader = lane_index() == 0;
    const u32 buffer = buffers_ + sent_++ % kBuffers * (kRows * kRowBytes);
    if (is_leader) await_store_reads<kBuffers - 1>();
    __syncwarp();
#pragma unroll
    for (int within = 0; within < CHUNK; within += 16)
      put_sixteen_columns(buffer, within,
                          words_ + slab * kWordsASlab + (column + within) * kWordsASlab / Results::kColumns);
    fence_proxy_async();
    __syncwarp();
    if (is_leader)
      map_.store({origin_.batch, origin_.row + slab * wgmma::kRows, origin_.column + column}, buffer);
  }

  static KILN_DEVICE void put_sixteen_columns(u32 buffer, int column, const u32* words) {
    const auto place = [&](int row, int offset) {
      return buffer + swizzled<kRowBytes>(row % kRows, (column + offset) * sizeof(Output));
    };
    if constexpr (sizeof(Output) == 2) {
      Matrices{{words[0], words[1], words[2], words[3]}}.store(place(lane_index(), lane_index() / 16 * 8));
    } else {
#pragma unroll
      for (int i = 0; i < 8; i += 2)
        store_shared(place(Results::row(i), Results::column(i)), words[i], words[i + 1]);
    }
  }

  const TensorMap& map_;
  u32 buffers_;
  u32 sent_ = 0;
  Coordinate origin_ = {};
  u32 words_[Results::kSlabs * kWordsASlab] = {};
};

}  // namespace kiln
