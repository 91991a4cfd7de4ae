// Matrix instructions leave a row's sums in pairs, spread over four lanes. This gathers them for wide stores.
#pragma once

#include "kiln/wave.cuh"

namespace kiln {

// Within each four lanes, word j of lane i changes places with word i of lane j.
KILN_DEVICE void transpose_in_quads(u32 (&words)[4]) {
#pragma unroll
  for (int distance = 1; distance < 4; distance *= 2) {
    const bool is_upper = (threadIdx.x & distance) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & distance) != 0) continue;
      const u32 other = shuffle_xor(is_upper ? words[low] : words[low + distance], distance);
      words[low] = is_upper ? other : words[low];
      words[low + distance] = is_upper ? words[low + distance] : other;
    }
  }
}

// Rounds a thread's `sum(i)` to a 16-bit type, and calls `visit(first column, 16 bytes)`. Even lanes get
// pieces of the upper of their two rows, and odd ones of the lower. Every lane must make the call.
template <class Half, int COLUMNS, class Sum, class Visit>
KILN_DEVICE void for_each_piece_of_sums(Sum sum, Visit visit) {
#pragma unroll
  for (int first = 0; first < COLUMNS / 2; first += 8) {
    u32 words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = pack_pair<Half>(sum(first + 2 * i), sum(first + 2 * i + 1));
    transpose_in_quads(words);
    visit(2 * first + threadIdx.x % 4 / 2 * 8, bit_cast<uint4>(words));
  }
}

}  // namespace kiln
