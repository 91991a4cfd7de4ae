// Results out of a warpgroup by TMA (sm_90), which lets the next product start while they are on their way.
#pragma once

#include "kiln/math.cuh"
#include "kiln/nvidia/tma.cuh"
#include "kiln/wave.cuh"

namespace kiln {

// A warp's part of a warpgroup's results, on its way out: sixteen rows of each slab. They wait in its
// registers as they will be stored, and leave through BYTES of its own shared memory, in chunks of CHUNK
// columns. The map's box is [1, 16, CHUNK], with a swizzle of a chunk's row.
//
// If TRANSPOSED, the results' columns are the output's rows. A warp then has a quarter of each such row, so
// the four warps fill each other's buffers. Their Memory must lie side by side, and they use the numbered
// barrier after their warpgroup's number.
template <class Output, class Results, int CHUNK, int BYTES, bool TRANSPOSED = false>
class TmaStore {
  static constexpr int kRows = 16;
  static constexpr int kRowBytes = CHUNK * sizeof(Output);
  static constexpr int kBuffers = BYTES / (kRows * kRowBytes);
  static constexpr int kChunksASlab = cdiv(Results::kColumns, CHUNK);
  static constexpr int kWordsASlab = Results::kInASlab * sizeof(Output) / 4;
  static_assert(sizeof(Output) == 2 || sizeof(Output) == 4, "TmaStore writes f16, bf16 or f32");
  static_assert(
      CHUNK % 16 == 0 && Results::kColumns % (TRANSPOSED ? 16 : CHUNK) == 0 &&
          (kRowBytes == 32 || kRowBytes == 64 || kRowBytes == 128),
      "chunks divide the tile's columns, and have rows of 32, 64 or 128 bytes and of at least 16 columns");
  static_assert(!TRANSPOSED || (sizeof(Output) == 2 && CHUNK == 64),
                "a transposed store has 16-bit outputs, in chunks of 64");
  static_assert(kBuffers >= 1, "the buffer must hold sixteen rows of a chunk");

 public:
  static constexpr int kChunks = Results::kSlabs * kChunksASlab;

  struct alignas(1024) Memory {
    u8 bytes[BYTES];
  };

  KILN_DEVICE TmaStore(const TensorMap& map, Memory& memory) : map_(map), buffers_(shared_address(&memory)) {}

  // `origin` is that of the warpgroup's tile. The results are a register tile, or an array of its values.
  template <class Values>
  KILN_DEVICE void hold(Coordinate origin, const Values& results) {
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
      if (chunk < first || chunk >= end) continue;
      if constexpr (TRANSPOSED)
        send_transposed(chunk / kChunksASlab, chunk % kChunksASlab * CHUNK);
      else
        send_chunk(chunk / kChunksASlab, chunk % kChunksASlab * CHUNK);
    }
  }

  // Before the block ends.
  KILN_DEVICE void flush() const { await_store_reads<0>(); }

 private:
  // Other lanes may write to it only after a barrier with the first.
  KILN_DEVICE u32 next_buffer() {
    if (lane_index() == 0) await_store_reads<kBuffers - 1>();
    return buffers_ + sent_++ % kBuffers * (kRows * kRowBytes);
  }

  KILN_DEVICE const u32* words_from(int slab, int column) const {
    return words_ + slab * kWordsASlab + column * kWordsASlab / Results::kColumns;
  }

  // Warp i sends the chunk's sixteen rows from 16 i on, if the tile has them.
  KILN_DEVICE void send_transposed(int slab, int row) {
    const int warp = wave_index() % 4, barrier = 1 + wave_index() / 4;
    const u32 buffer = next_buffer();
    const u32 place = buffer - warp * sizeof(Memory) + mma::transposed_lane_offset<kRowBytes>(0, 32 * warp);
    sync_some<wgmma::kThreads>(barrier);
#pragma unroll
    for (int i = 0; i < 4 && row + i * kRows < Results::kColumns; ++i) {
      const u32* words = words_from(slab, row + i * kRows);
      Matrices{{words[0], words[1], words[2], words[3]}}.store_transposed(place + i * sizeof(Memory));
    }
    fence_proxy_async();
    sync_some<wgmma::kThreads>(barrier);
    if (lane_index() != 0) return;
    if (row + warp * kRows < Results::kColumns)
      map_.store({origin_.batch, origin_.row + row, origin_.column + slab * wgmma::kRows}, buffer);
    else
      skip_store();
  }

  KILN_DEVICE void send_chunk(int slab, int column) {
    const u32 buffer = next_buffer();
    __syncwarp();
#pragma unroll
    for (int within = 0; within < CHUNK; within += 16)
      put_sixteen_columns(buffer, within, words_from(slab, column + within));
    fence_proxy_async();
    __syncwarp();
    if (lane_index() == 0)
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
