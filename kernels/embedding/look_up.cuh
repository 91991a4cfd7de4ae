// A block's part of the copy of one row of an embedding table. Each thread has 16 bytes.
#pragma once

#include "kiln/vector.cuh"

// A token outside the table reads nothing, and gives zeros.
KILN_DEVICE void look_up(const Call& call, kiln::i64 token, T* to, kiln::u32 part) {
  using Piece = kiln::Vector<T>;
  const int start = static_cast<int>(part * THREADS + threadIdx.x) * Piece::kSize;
  const int count = min(static_cast<int>(call.N) - start, Piece::kSize);
  const bool is_known = token >= 0 && token < call.V;
  const T* from = call.table + (is_known ? token * call.table_row : 0);
  if (count == Piece::kSize && Piece::can_load(from) && Piece::can_load(to)) {
    *reinterpret_cast<Piece*>(to + start) = is_known ? Piece::load(from + start) : Piece{};
  } else {
    for (int i = start; i < start + count; ++i) to[i] = is_known ? from[i] : T{};
  }
}
