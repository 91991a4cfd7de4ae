// Top-k, top-p and min-p. Each keeps the tokens above some threshold, with all that tie there.
#pragma once

namespace kiln::sampling {

struct Filters {
  u32 top_k;    // 0 when off
  float top_p;  // off from 1 up
  float min_p;  // off from 0 down
  bool joint;   // whether top-p is measured on the whole row rather than on the top k

  static KILN_DEVICE Filters of(int top_k, float top_p, float min_p, bool joint, int row_size) {
    return {top_k > 0 && top_k < row_size ? static_cast<u32>(top_k) : 0u, top_p, min_p, joint};
  }

  static KILN_DEVICE Filters off() { return {.top_k = 0, .top_p = 1.0f, .min_p = 0.0f, .joint = false}; }

  KILN_DEVICE bool are_legal() const { return !isnan(top_p) && !isnan(min_p); }
  KILN_DEVICE bool has_top_k() const { return top_k != 0; }
  KILN_DEVICE bool has_top_p() const { return top_p < 1.0f; }
  KILN_DEVICE bool needs_row_mass() const { return !has_top_k() || (joint && has_top_p()); }

  // Both tests lean by a few rounding errors, so that a case which lies exactly on the boundary, such as
  // 1/2 + 1/4 against 0.75, comes out as in exact arithmetic.

  // Top-p keeps a token when the mass strictly above it is less than this. The top always stays.
  KILN_DEVICE u64 mass_limit(u64 total) const {
    if (!has_top_p()) return ~0ull;
    const u64 limit = __umul64hi(total, static_cast<u64>(fmaxf(top_p, 0.0f) * 0x1p64f));
    return max(limit - (limit >> 22), 1ull);
  }

  // Min-p keeps a token whose probability is at least this share of the top's.
  KILN_DEVICE float least_share() const { return fminf(min_p, 1.0f) * (1.0f - 0x1p-21f); }
};

}  // namespace kiln::sampling
