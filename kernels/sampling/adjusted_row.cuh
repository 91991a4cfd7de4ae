// A row of logits as a grammar's bitmask and the penalties leave it. They are applied at each read, so the
// logits in memory stay as they are.
#pragma once

#include "row.cuh"

namespace kiln::sampling {

struct Penalties {
  float repetition;
  float presence;
  float frequency;
  float inverse_repetition = 1.0f / repetition;

  KILN_DEVICE bool are_legal() const {
    return repetition > 0.0f && repetition < infinity() && !isnan(presence) && !isnan(frequency);
  }

  // No two operations may fuse, since every read of a token must give the same bits.
  KILN_DEVICE float apply(float logit, int count, bool in_prompt) const {
    if (count > 0 || in_prompt) logit = __fmul_rn(logit, logit > 0.0f ? inverse_repetition : repetition);
    return count > 0 ? __fadd_rn(logit, -fmaf(frequency, static_cast<float>(count), presence)) : logit;
  }
};

using Counts = Vector<int, 4>;

constexpr int kQuads = kSliceSize / 4;

// This lane's counts of the tile that begins at `start`, with zeros past `size`.
KILN_DEVICE void load_counts(const int* row, int start, int size, Counts (&quads)[kQuads]) {
  // One test for all, so that all are on their way together.
  if (Counts::can_load(row) && start + kTileSize <= size) {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad)
      quads[quad] = Counts::load(row + start + place_in_tile(4 * quad));
  } else {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const int first = start + place_in_tile(4 * quad);
      quads[quad] = Counts::load_first(row + first, size - first, 0);
    }
  }
}

KILN_DEVICE void load_counts(const i64* row, int start, int size, Counts (&quads)[kQuads]) {
#pragma unroll
  for (int i = 0; i < kSliceSize; ++i) {
    const int token = start + place_in_tile(i);
    quads[i / 4].words[i % 4] = token < size ? saturate_to_i32(row[token]) : 0;
  }
}

// Each of the three arrays may be null.
struct AdjustedRow : StoredRow {
  const int* bitmask;
  const CountType* counts;
  const int* prompt_mask;
  Penalties penalties;

  KILN_DEVICE float operator[](int token) const {
    return adjusted(values[token], counts != nullptr ? saturate_to_i32(counts[token]) : 0, flags_from(token),
                    0);
  }

  KILN_DEVICE Slice<float> load(int start) const {
    const Slice<T> stored = StoredRow::load(start);
    Counts times[kQuads] = {};
    if (counts != nullptr) load_counts(counts, start, size, times);
    Flags flags[kQuads];
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad)
      flags[quad] = flags_from(min(start + place_in_tile(4 * quad), size - 1));
    return Slice<float>::of(
        [&](int i) { return adjusted(stored[i], times[i / 4].at(i % 4), flags[i / 4], i % 4); });
  }

  // Bit i is for the token i places on.
  struct Flags {
    u32 allowed;
    u32 in_prompt;
  };

  KILN_DEVICE Flags flags_from(u32 token) const {
    const auto bits = [&](const int* words) { return static_cast<u32>(words[token / 32]) >> token % 32; };
    return {bitmask != nullptr ? bits(bitmask) : ~0u, prompt_mask != nullptr ? bits(prompt_mask) : 0u};
  }

  KILN_DEVICE float adjusted(float logit, int count, Flags flags, int bit) const {
    return (flags.allowed >> bit & 1) != 0 ? penalties.apply(logit, count, (flags.in_prompt >> bit & 1) != 0)
                                           : -infinity();
  }
};

}  // namespace kiln::sampling
