// A row of logits as a grammar's bitmask and the penalties leave it. They are applied at each read, so the
// logits in memory stay as they are.
#pragma once

#include "row.cuh"

namespace kiln::sampling {

struct Penalties {
  float repetition = 1.0f;
  float presence;
  float frequency;
  float inverse_repetition = 1.0f / repetition;

  KILN_DEVICE bool are_legal() const {
    return repetition > 0.0f && repetition < infinity() && !isnan(presence) && !isnan(frequency);
  }

  // No two operations may fuse, since every read of a token must give the same bits. Each is done for every
  // token, since a branch would take longer.
  KILN_DEVICE float apply(float logit, int count, bool in_prompt) const {
    const bool has_occurred = (count > 0) | in_prompt;
    const float factor = logit > 0.0f ? inverse_repetition : repetition;
    const float penalty = fmaf(frequency, static_cast<float>(count), presence);
    return __fadd_rn(__fmul_rn(logit, has_occurred ? factor : 1.0f), count > 0 ? -penalty : -0.0f);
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

// Words of the two masks, with a bit for each of 32 tokens.
struct Flags {
  u32 allowed;
  u32 in_prompt;

  KILN_DEVICE float adjust(float logit, int count, u32 bit, const Penalties& penalties) const {
    const float penalised = penalties.apply(logit, count, (in_prompt & bit) != 0);
    return (allowed & bit) != 0 ? penalised : -infinity();
  }
};

// It is adjusted as it is read.
struct AdjustedSlice {
  KILN_DEVICE float operator[](int i) const {
    return flags[i / kWidth].adjust(stored[i], counts[i / 4].at(i % 4), 1u << place_in_tile(i % kWidth) % 32,
                                    penalties);
  }

  static constexpr int kWidth = Slice<T>::kWidth;

  Slice<T> stored;
  Counts counts[kQuads];
  Flags flags[Slice<T>::kVectors];
  Penalties penalties;
};

// Each of the three arrays may be null.
struct AdjustedRow : StoredRow {
  const int* bitmask;
  const CountType* counts;
  const int* prompt_mask;
  Penalties penalties;

  KILN_DEVICE float operator[](u32 token) const {
    const int count = counts != nullptr ? saturate_to_i32(counts[token]) : 0;
    return flags_of(token).adjust(values[token], count, 1u << token % 32, penalties);
  }

  KILN_DEVICE AdjustedSlice load(int start) const {
    AdjustedSlice slice{StoredRow::load(start), {}, {}, penalties};
    if (counts != nullptr) load_counts(counts, start, size, slice.counts);
#pragma unroll
    for (int v = 0; v < Slice<T>::kVectors; ++v)
      slice.flags[v] = flags_of(min(start + place_in_tile(v * slice.kWidth), size - 1));
    return slice;
  }

  KILN_DEVICE Flags flags_of(u32 token) const {
    const auto word = [&](const int* words) { return static_cast<u32>(words[token / 32]); };
    return {bitmask != nullptr ? word(bitmask) : ~0u, prompt_mask != nullptr ? word(prompt_mask) : 0u};
  }
};

}  // namespace kiln::sampling
