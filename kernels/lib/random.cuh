// Philox4x32-10 (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3"), and draws made from its bits.
#pragma once

#include "kiln/math.cuh"

namespace kiln {

struct RandomBits {
  u32 words[4];

  KILN_DEVICE u64 low() const { return u64{words[1]} << 32 | words[0]; }
  KILN_DEVICE u64 high() const { return u64{words[3]} << 32 | words[2]; }

  // Selects rather than indexes, which keeps the words in registers.
  KILN_DEVICE u32 word(int i) const { return static_cast<u32>((i < 2 ? low() : high()) >> (i % 2 * 32)); }
};

KILN_DEVICE RandomBits philox(u64 key, u64 counter_low, u64 counter_high) {
  u32 key0 = static_cast<u32>(key);
  u32 key1 = static_cast<u32>(key >> 32);
  RandomBits state{{static_cast<u32>(counter_low), static_cast<u32>(counter_low >> 32),
                    static_cast<u32>(counter_high), static_cast<u32>(counter_high >> 32)}};
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const u64 first = u64{0xd2511f53u} * state.words[0];
    const u64 second = u64{0xcd9e8d57u} * state.words[2];
    state = {{static_cast<u32>(second >> 32) ^ state.words[1] ^ key0, static_cast<u32>(second),
              static_cast<u32>(first >> 32) ^ state.words[3] ^ key1, static_cast<u32>(first)}};
    key0 += 0x9e3779b9u;
    key1 += 0xbb67ae85u;
  }
  return state;
}

// The random numbers of one (seed, offset, position). No two of those share any.
struct Noise {
  u64 seed;
  u64 offset;
  u32 position;

  // Rows that share a seed differ by their position. One that has its own draws the same wherever it is.
  static KILN_DEVICE Noise of_row(const PerRow<u64>& seeds, const PerRow<u64>& offsets, u32 row) {
    return {seeds[row], offsets[row], seeds.shared ? row : 0};
  }

  // Other numbers for the same three. A grid has under 2^31 rows, so no row's first stream has them.
  KILN_DEVICE Noise second_stream() const { return {seed, offset, position | 1u << 31}; }

  KILN_DEVICE RandomBits bits(u32 index) const { return philox(seed, offset, u64{position} << 32 | index); }
};

// Uniform on the open interval (0, 1), with all 32 bits' resolution near 0.
KILN_DEVICE float open_uniform(u32 bits) {
  return fminf(fmaf(static_cast<float>(bits), 0x1p-32f, 0x1p-33f), 1.0f - 0x1p-24f);
}

// Exponential with mean 1, and never 0. The smallest draws win races, so those come from a series
// where the logarithm of a number near 1 would lose them.
KILN_DEVICE float exponential(u32 bits) {
  const float u = open_uniform(bits);
  const float series = u * fmaf(u, fmaf(u, fmaf(u, 0.25f, 1.0f / 3.0f), 0.5f), 1.0f);
  return u < 0x1p-5f ? series : -kLn2 * fast_log2(1.0f - u);
}

}  // namespace kiln
