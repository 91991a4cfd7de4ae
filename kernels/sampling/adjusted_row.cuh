// A row of logits as a grammar's bitmask and the penalties leave it. They are applied at each read, so the
// logits in memory stay as they are.
#pragma once

#include "row.cuh"

namespace kiln::sampling {

struct Penalties {
  float repetition;
  float presence;
  float frequency;

  KILN_DEVICE bool are_legal() const {
    return repetition > 0.0f && repetition < infinity() && !isnan(presence) && !isnan(frequency);
  }

  // No two operations may fuse, since every read of a token must give the same bits.
  KILN_DEVICE float apply(float logit, int count, bool in_prompt) const {
    if (count > 0 || in_prompt) logit = __fmul_rn(logit, logit > 0.0f ? 1.0f / repetition : repetition);
    return count > 0 ? __fadd_rn(logit, -fmaf(frequency, static_cast<float>(count), presence)) : logit;
  }
};

using Counts = Vector<int, 4>;

// Zeros past `size`.
KILN_DEVICE Counts load_counts(const int* row, int first, int size) {
  return Counts::load_within(row, first, size, 0);
}

KILN_DEVICE Counts load_counts(const i64* row, int first, int size) {
  Counts counts;
#pragma unroll
  for (int i = 0; i < Counts::kSize; ++i)
    counts.words[i] = first + i < size ? saturate_to_i32(row[first + i]) : 0;
  return counts;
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
    Slice<float> slice;
#pragma unroll
    for (int quad = 0; quad < kSliceSize / 4; ++quad) {
      const int first = start + place_in_tile(4 * quad);
      const Counts times = counts != nullptr ? load_counts(counts, first, size) : Counts{};
      const Flags flags = first < size ? flags_from(first) : Flags{};
      slice.vectors[quad] =
          Vector<float>::of([&](int i) { return adjusted(stored[4 * quad + i], times.at(i), flags, i); });
    }
    return slice;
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
